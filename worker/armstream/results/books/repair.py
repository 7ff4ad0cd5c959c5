"""The ledger that follows a relearning, from the live one and one that was rebuilt from outcomes.

Kafka may no longer have the oldest outcomes. So totals and the lift are kept, and corrected for the
outcomes that now count differently. Books that cannot be corrected are those of the rebuilt ledger.
"""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import astuple

from armstream.formats.stored import pack, unpack
from armstream.results.books.arm_totals import ArmTotals
from armstream.results.books.comparison import Comparison
from armstream.results.books.ledger import OTHER_ARMS, Ledger
from armstream.results.books.lift import Holdout
from armstream.results.books.metric_totals import MetricTotals
from armstream_schemas import Experiment

Key = TypeVar("Key")

_EVIDENCE = "count", "total", "squares"


class Correction(Struct):
    """The totals of some outcomes as the live ledger counted them, and as they must count."""

    removed: Ledger = field(default_factory=Ledger)
    added: Ledger = field(default_factory=Ledger)
    # A newly voided period may have outcomes that Kafka no longer has, and so cannot be taken out.
    is_incomplete: bool = False


def repaired(
    live: Ledger, rebuilt: Ledger, correction: Correction, before: Experiment, after: Experiment
) -> Ledger:
    """Change `live`, and return it. `rebuilt` must end with the same outcome as it does."""
    removed, added = correction.removed, correction.added
    had_warm_start = bool(live.taught_rows)
    live.taught, live.taught_rows, live.concluded = [], 0, None
    live.sample, live.example = rebuilt.sample, rebuilt.example
    is_restated = bool(removed.outcomes or added.outcomes) or correction.is_incomplete
    if is_restated or not before.scores_like(after):
        live.voided += removed.outcomes - added.outcomes
        lost = live.outcomes - removed.outcomes + added.outcomes - rebuilt.outcomes
        lift = _lift(live, removed, added, rebuilt)
        if lost <= 0 or correction.is_incomplete:
            lost, removed, added = 0, unpack(pack(live), Ledger), rebuilt
        _add_totals(live, removed, -1, after)
        _add_totals(live, added, 1, after)
        # A lift of release 0.2.0 does not say when it began, so the rebuilt one may cover more.
        again = rebuilt.holdout
        is_whole = (lift and lift.counts == again.counts) if again else not lost
        live.holdout = again if is_whole or correction.is_incomplete else lift
        _take_books(live, rebuilt, lost)
    if had_warm_start or before.reward.bounds != after.reward.bounds:
        for name, arm in live.arms.items():
            for total in (*_EVIDENCE, "faded_count", "faded_total"):
                setattr(arm, total, getattr(rebuilt.arms.get(name, ArmTotals()), total))
    return live


def _add_totals(ledger: Ledger, other: Ledger, sign: int, experiment: Experiment) -> None:
    """Add or take away all that `Ledger.add_totals` counts, but for the lift."""

    def kept_as(name: str) -> str:
        is_forgotten = experiment.any_arms and name not in ledger.arms
        return OTHER_ARMS if is_forgotten and OTHER_ARMS in ledger.arms else name

    for name, theirs in other.arms.items():
        arm = ledger.arm(kept_as(name))
        arm.pulls = max(arm.pulls + sign * theirs.outcomes, 0)
        arm.reward_sum += sign * theirs.reward_sum
        for total in ("outcomes", "not_shown", *_EVIDENCE):
            setattr(arm, total, max(getattr(arm, total) + sign * getattr(theirs, total), 0))
    for metric in other.metrics.keys() & experiment.metrics.keys():
        for name, sums in other.metrics[metric].items():
            by_arm = ledger.metrics.setdefault(metric, {})
            own = by_arm.setdefault(kept_as(name), MetricTotals())
            own.add(*(sign * total for total in astuple(sums)))
    ledger.decisions += sign * other.outcomes
    ledger.statuses = _summed(ledger.statuses, other.statuses, sign)
    ledger.delays = _summed(ledger.delays, other.delays, sign)
    ledger.clipped = max(ledger.clipped + sign * other.clipped, 0)
    ledger.truths += sign * other.truths
    ledger.pseudo_regret += sign * other.pseudo_regret
    if other.raw_regret is not None:
        ledger.raw_regret = (ledger.raw_regret or 0.0) + sign * other.raw_regret


def _summed(counts: dict[Key, int], others: Mapping[Key, int], sign: int) -> dict[Key, int]:
    totals = {key: counts.get(key, 0) + sign * others.get(key, 0) for key in {**counts, **others}}
    return {key: total for key, total in totals.items() if total > 0}


def _lift(live: Ledger, removed: Ledger, added: Ledger, rebuilt: Ledger) -> Holdout | None:
    """The live comparison, corrected. The guards go by the outcomes that Kafka still has."""
    if not (lift := live.holdout):
        return None
    for other, sign in (removed.holdout, -1), (added.holdout, 1):
        if not other:
            continue
        # Each check stands for a plain comparison until it is first needed.
        if lift.missing or other.missing:
            lift.missing = lift.missing or lift.zeros()
            lift.missing.absorb(other.missing or other.zeros(), sign)
        if lift.unclipped or other.unclipped:
            lift.unclipped = lift.unclipped or lift.copy()
            lift.unclipped.absorb(other.unclipped or other, sign)
        for name in lift.metrics.keys() & other.metrics.keys():
            lift.metrics[name].comparison.absorb(other.metrics[name].comparison, sign)
        lift.absorb(other, sign)
    if min(lift.counts) < 0:
        # It never had some of the outcomes that were taken out, so it must start again.
        return None
    if lift.unclipped and min(lift.unclipped.counts) < 0:
        # It was begun after the lift, and so never had all of the outcomes that were taken out.
        lift.unclipped = Comparison()
    lift.marks, lift.guards = [], rebuilt.holdout.guards if rebuilt.holdout else {}
    return lift


def _take_books(live: Ledger, rebuilt: Ledger, lost: int) -> None:
    """Take the books that depend on the order of outcomes. `lost` outcomes came before them all."""
    live.contest, live.periods, live.tally = rebuilt.contest, rebuilt.periods, rebuilt.tally
    if live.tally and lost:
        live.tally.is_partial, live.tally.review_at = True, None
    live.faded_at = rebuilt.faded_at
    for name, arm in live.arms.items():
        again = rebuilt.arms.get(name, ArmTotals())
        arm.first = min(arm.first, again.first + lost)
        arm.last = min(arm.last, again.last + lost)
        if live.faded_at:
            arm.faded_count = arm.count - again.recent[0]
            arm.faded_total = arm.total - again.recent[1]
    latest, (now, then) = live.timeline.latest, (live.point(), rebuilt.point())
    live.timeline = rebuilt.timeline
    live.timeline.latest = max(latest, live.timeline.latest)
    if lost:
        gained = now.reward_sum - then.reward_sum, now.pseudo_regret - then.pseudo_regret
        live.timeline.shift(lost, now.outcomes - then.outcomes, *gained)
