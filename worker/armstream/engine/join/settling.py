"""What a decision comes to, given its rewards and marks."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from armstream.formats.chunks import Terms
from armstream.formats.state import StoredReward, sent_metrics
from armstream_schemas import Truth
from armstream_schemas.events import Placement, PlacementOutcome, Status

Metrics = dict[str, float | None]
# The objective, the status, the delay of the first reward, the truth, whether the id was
# served two arms, and the metrics. A plain tuple, because one is made for every outcome.
Result = tuple[float | None, Status, int | None, Truth | None, bool, Metrics | None]

_COMBINE: dict[str, Callable[[list[float]], float]] = {
    "first": lambda rewards: rewards[0],
    "last": lambda rewards: rewards[-1],
    "sum": sum,
    "max": max,
}
_BEST_FIRST: tuple[Status, ...] = "rewarded", "defaulted", "not_shown"
_by_time = attrgetter("time")


def settle(events: Sequence[StoredReward], made: int, terms: Terms) -> Result:
    """For a decision `made` at that time. Events count by their times, then by arrival."""
    if (
        len(events) == 1
        and (only := events[0]).shown is None
        and (only.reward is not None or _is_weighted(only, terms))
    ):
        # The usual case, in a fraction of the time.
        delay: int | None = only.time - made if only.time > made else 0
        if not terms.metrics:
            return only.reward, "rewarded", delay, only.truth, False, None
        sent = only.metrics or {}
        metrics = {metric.name: sent.get(metric.name, metric.default) for metric in terms.metrics}
        reward = terms.default if only.reward is None else only.reward
        return _objective(reward, metrics, terms), "rewarded", delay, only.truth, False, metrics
    events = sorted(events, key=_by_time)
    rewarding = [
        event for event in events if event.reward is not None or _is_weighted(event, terms)
    ]
    truth = next((event.truth for event in reversed(events) if event.truth), None)
    shown, mixed = _was_shown(events, terms), any(event.mark == "mixed" for event in events)
    is_unseen = shown is False or (shown is None and terms.needs_shown and not rewarding)
    status: Status = "not_shown" if is_unseen else "rewarded" if rewarding else "defaulted"
    metrics = _combined_metrics(events, terms, is_unseen)
    reward, delay = None if is_unseen else terms.default, None
    if rewards := [event.reward for event in rewarding if event.reward is not None]:
        reward = _COMBINE[terms.combine](rewards)
    if rewarding:
        delay = max(rewarding[0].time - made, 0)
    if metrics and (rewarding or reward is not None):
        reward = _objective(reward, metrics, terms)
    return reward, status, delay, truth, mixed, metrics or None


def _is_weighted(event: StoredReward, terms: Terms) -> bool:
    """Whether the event has a metric that is part of the objective, and so counts as a reward."""
    for metric in terms.metrics:
        if metric.weight and event.metrics and metric.name in event.metrics:
            return True
    return False


def _combined_metrics(events: Sequence[StoredReward], terms: Terms, is_unseen: bool) -> Metrics:
    """Each metric's value. A decision that nobody saw gets no defaults."""
    metrics: Metrics = {}
    for metric in terms.metrics:
        if values := [sent[metric.name] for sent in sent_metrics(events) if metric.name in sent]:
            metrics[metric.name] = _COMBINE[metric.combine](values)
        else:
            metrics[metric.name] = None if is_unseen else metric.default
    return metrics


def _objective(reward: float | None, metrics: Metrics, terms: Terms) -> float:
    """The reward plus each metric times its weight. A part that has no value adds nothing."""
    total = reward or 0.0
    for metric in terms.metrics:
        total += metric.weight * (metrics[metric.name] or 0.0)
    return total


def _was_shown(events: Sequence[StoredReward], terms: Terms) -> bool | None:
    """The last `shown`. With none, it was not shown if every request for it fell back.

    A reward from before a fallback proves that an earlier request was answered.
    """
    shown, answered, is_rewarded = None, 1, False
    for event in events:
        if event.mark is None:
            shown = shown if event.shown is None else event.shown
            is_rewarded |= event.reward is not None or _is_weighted(event, terms)
        elif event.mark != "fallback":
            answered += 1
        elif not is_rewarded:
            answered -= 1
    return False if shown is None and answered <= 0 else shown


def hint(result: Result, terms: Terms) -> float:
    """Under `learn: early`: the reward so far, scaled to [0, 1]."""
    reward, status, _, _, mixed, _ = result
    if reward is None or status != "rewarded" or mixed:
        return 0.0
    low, high = terms.range or (0.0, 1.0)
    return min(max((reward - low) / (high - low), 0.0), 1.0)


def settle_ranking(
    events: Sequence[StoredReward], made: int, terms: Terms, ranking: list[Placement]
) -> tuple[Result, list[PlacementOutcome]]:
    """Settle each position by itself, and add them up. An event with no arm is for all of them."""
    placed = []
    statuses = set()
    for place in ranking:
        own = [event for event in events if event.arm in (None, place.arm)]
        reward, status, *_, metrics = settle(own, made, terms)
        is_shown = status != "not_shown"
        placed.append(PlacementOutcome(place.arm, place.probability, reward, is_shown, metrics))
        statuses.add(status)
    _, _, delay, truth, mixed, _ = settle(events, made, terms)
    status = next(status for status in _BEST_FIRST if status in statuses)
    # A position that nobody saw adds nothing, unless that is so of them all.
    counted = [place for place in placed if place.shown or status == "not_shown"]
    reward = _total([place.reward for place in counted])
    metrics = {
        metric.name: _total([place.metrics[metric.name] for place in counted if place.metrics])
        for metric in terms.metrics
    }
    return (reward, status, delay, truth, mixed, metrics or None), placed


def _total(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
