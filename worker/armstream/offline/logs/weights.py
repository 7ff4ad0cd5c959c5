"""Value a log's rows under other weights than those that their rewards were made with."""

from collections.abc import Mapping

from msgspec.structs import replace

from armstream.offline.logs.log import Log, quoted
from armstream.offline.logs.outcome import LoggedOutcome, Placed
from armstream_schemas import Experiment, limits
from armstream_schemas.errors import did_you_mean

# Taking a weight off again leaves an error in the last digits, and could leave a 0 below 0.
_DIGITS = 12


def weigh_as(log: Log, experiment: Experiment, over: Mapping[str, float] | None = None) -> None:
    """Make each reward the experiment's objective, but for the weights `over`.

    A log that has none of its metrics is taken to hold that objective already. So is any log,
    for an experiment with no metrics.
    """
    weights = experiment.weights
    former = {name: 0.0 for row in log.rows if experiment.metrics for name in row.weights or ()}
    if weights and not former and _names(log).isdisjoint(weights):
        log.notes.append(f"no row has {quoted(weights)}, so its rewards are taken to include them")
        weights = {}
    reweigh(log, {**former, **weights, **(over or {})})


def reweigh(log: Log, weights: Mapping[str, float]) -> None:
    """Give these metrics these weights. The others keep theirs. Raises ArmstreamError."""
    names = _names(log) if weights else set()
    needed = set(filter(weights.get, weights))
    for name in sorted(needed - names) if log.rows else ():
        raise log.error(f"no row has the metric {name!r}{did_you_mean(name, names)}")
    log.drop("without a weighted metric", lambda row: needed.difference(row.metrics or ()))
    changed = 0
    for row in log.rows if weights else ():
        before = {name: weight for name, weight in (row.weights or {}).items() if weight}
        after = {name: weight for name, weight in {**before, **weights}.items() if weight}
        row.weights = {**after}
        if after != before:
            changed += 1
            changes = {name: weight - before.get(name, 0) for name, weight in weights.items()}
            row.reward = _reward(log, row, changes)
            # Rows with equal rankings share them, so each position is copied.
            row.ranking = row.ranking and tuple(
                replace(place, reward=_reward(log, place, changes)) for place in row.ranking
            )
    if changed:
        given = ", ".join(f"{name} × {weight:g}" for name, weight in weights.items())
        log.notes.append(f"the rewards of {changed:,} rows are worked out again, with {given}")


def _reward(log: Log, part: LoggedOutcome | Placed, changes: Mapping[str, float]) -> float | None:
    if part.reward is None:
        return None
    metrics = part.metrics or {}
    added = sum(change * (metrics.get(name) or 0) for name, change in changes.items())
    if not abs(part.reward + added) <= limits.REWARD_SIZE:
        raise log.error(f"under these weights a reward is not within ±{limits.REWARD_SIZE:g}")
    return round(part.reward + added, _DIGITS)


def _names(log: Log) -> set[str]:
    return {name for row in log.rows for name in row.metrics or ()}
