"""What a decision comes to, given its rewards and marks."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from armstream.formats.chunks import Terms
from armstream.formats.state import StoredReward
from armstream_schemas import Truth
from armstream_schemas.events import Placement, PlacementOutcome, Status

# The combined reward, the status, the delay of the first reward, the truth, and whether the id was
# served two arms. A plain tuple, because one is made for every outcome.
Result = tuple[float | None, Status, int | None, Truth | None, bool]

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
    if len(events) == 1 and (only := events[0]).reward is not None and only.shown is None:
        # The usual case, in a fraction of the time.
        return (
            only.reward,
            "rewarded",
            only.time - made if only.time > made else 0,
            only.truth,
            False,
        )
    events = sorted(events, key=_by_time)
    rewards = [event.reward for event in events if event.reward is not None]
    truth = next((event.truth for event in reversed(events) if event.truth), None)
    shown, mixed = _was_shown(events), any(event.mark == "mixed" for event in events)
    if rewards:
        delay = next(max(event.time - made, 0) for event in events if event.reward is not None)
        status: Status = "not_shown" if shown is False else "rewarded"
        return _COMBINE[terms.combine](rewards), status, delay, truth, mixed
    if shown is False or (shown is None and terms.needs_shown):
        return None, "not_shown", None, truth, mixed
    return terms.default, "defaulted", None, truth, mixed


def _was_shown(events: Sequence[StoredReward]) -> bool | None:
    """The last `shown`. With none, it was not shown if every request for it fell back.

    A reward from before a fallback proves that an earlier request was answered.
    """
    shown, answered, is_rewarded = None, 1, False
    for event in events:
        if event.mark is None:
            shown = shown if event.shown is None else event.shown
            is_rewarded |= event.reward is not None
        elif event.mark != "fallback":
            answered += 1
        elif not is_rewarded:
            answered -= 1
    return False if shown is None and answered <= 0 else shown


def hint(result: Result, terms: Terms) -> float:
    """Under `learn: early`: the reward so far, scaled to [0, 1]."""
    reward, status, _, _, mixed = result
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
        reward, status, *_ = settle(own, made, terms)
        placed.append(PlacementOutcome(place.arm, place.probability, reward, status != "not_shown"))
        statuses.add(status)
    _, _, delay, truth, mixed = settle(events, made, terms)
    status = next(status for status in _BEST_FIRST if status in statuses)
    # A position that nobody saw adds nothing, unless that is so of them all.
    counted = [place.reward for place in placed if place.shown or status == "not_shown"]
    rewards = [reward for reward in counted if reward is not None]
    return (sum(rewards) if rewards else None, status, delay, truth, mixed), placed
