"""Merge an experiment's updates, because learning from a few rows costs as much as from many."""

from collections.abc import Hashable
from operator import attrgetter
from typing import TypeVar

from armstream.formats.updates import Closed, Opened, Update, add_ignored
from armstream.results.books.offers import add_offers
from armstream_schemas import Experiment

K = TypeVar("K")

# With more rows than this, merging saves little.
_MOST_ROWS = 500
# The fields of `Closed` that have something for every row, or else are empty.
_COLUMNS = (
    "arms", "reasons", "statuses", "rewards", "times", "delays", "features", "actions", "hinted",
    "units", "items", "rankings", "probabilities", "id_buckets", "offers",
)  # fmt: skip
_columns = attrgetter(*_COLUMNS)


def can_wait(update: Update, experiment: Experiment) -> bool:
    """Whether it holds only what `merge` adds up, and nothing depends on when it is learned."""
    if experiment.guards or experiment.limited or experiment.per_item:
        return False
    usual = Update(
        update.experiment,
        update.lineage,
        update.shard,
        update.batch,
        update.opened,
        closed=update.closed,
        fates=update.fates,
        ignored=update.ignored,
        time=update.time,
    )
    return update == usual and experiment.reward.learn != "early"


def merge(gathered: Update, update: Update) -> bool:
    """Add an update that `can_wait` to an earlier one. Returns False if they do not go together."""
    if gathered.closed and update.closed:
        rows = len(gathered.closed.arms) + len(update.closed.arms)
        if rows > _MOST_ROWS or _shape(gathered.closed) != _shape(update.closed):
            return False
        _add_outcomes(gathered.closed, update.closed)
    if gathered.opened and update.opened:
        _add_pulls(gathered.opened, update.opened)
    gathered.opened = gathered.opened or update.opened
    gathered.closed = gathered.closed or update.closed
    for source, fates in update.fates.items():
        _add(gathered.fates.setdefault(source, {}), fates)
    if update.ignored:
        add_ignored(gathered.ignored, update.ignored)
    gathered.time = max(gathered.time, update.time)
    return True


def _shape(closed: Closed) -> Hashable:
    """What outcomes must have in common to share their columns."""
    columns = tuple(map(bool, _columns(closed)))
    width = len(closed.features) // max(len(closed.arms), 1)
    return columns, width, closed.holdout, closed.rollout, *closed.metrics, *closed.placed_metrics


def _add_outcomes(closed: Closed, more: Closed) -> None:
    rows = len(closed.arms)
    closed.mixed += [rows + row for row in more.mixed]
    closed.sampled_offers += [offer.after(rows) for offer in more.sampled_offers]
    for name, column, rest in zip(_COLUMNS, _columns(closed), _columns(more), strict=True):
        if rest:
            setattr(closed, name, column + rest)
    for name, values in more.metrics.items():
        closed.metrics[name] += values
    for name, values in more.placed_metrics.items():
        closed.placed_metrics[name] += values
    closed.truths += more.truths
    closed.pseudo_regret += more.pseudo_regret
    if more.raw_regret is not None:
        closed.raw_regret = (closed.raw_regret or 0.0) + more.raw_regret


def _add_pulls(opened: Opened, more: Opened) -> None:
    opened.time = max(opened.time, more.time)
    opened.lower += more.lower
    opened.excluded += more.excluded
    _add(opened.pulls, more.pulls)
    _add(opened.teaching, more.teaching)
    _add(opened.overruled, more.overruled)
    add_offers(opened.offers, more.offers)


def _add(totals: dict[K, int], counts: dict[K, int]) -> None:
    for key, count in counts.items():
        totals[key] = totals.get(key, 0) + count
