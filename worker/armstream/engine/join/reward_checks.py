"""Why a reward cannot join its decision. The HTTP server refuses some of these at once."""

from armstream.engine.chunking import MINUTE_MS
from armstream.engine.ingest.logged import CLOCK_SKEW_MS
from armstream.engine.join.windows import Window, Windows
from armstream.formats.chunks import Chunk, Terms
from armstream.formats.records import Refused
from armstream.formats.state import StoredReward
from armstream_schemas import limits

TOO_MANY = Refused("too_large", f"more than {limits.REWARDS_PER_DECISION:,} rewards for one id")
NO_ARM = Refused("malformed", "the experiment has positions, so a reward names its arm")
NOT_BY_UNIT = Refused("malformed", "a reward needs an id, as the experiment has no reward.by_unit")


def refusal_of(
    windows: Windows, window: Window, reward: StoredReward, earlier: tuple[StoredReward, ...]
) -> Refused | None:
    """None if it may join. `earlier` is what has joined the same decision."""
    if len(earlier) >= limits.REWARDS_PER_DECISION and _is_full(earlier):
        return TOO_MANY
    terms = window.chunk.terms
    refusal = _outside_window(windows, window, reward) or outside_range(reward, terms)
    if refusal or terms.positions == 1:
        return refusal
    ranking = windows.find(window, reward.id)[1].ranking or []
    if reward.arm is None:
        # With one arm there is no doubt, as for a decision from before `positions` was set.
        return NO_ARM if reward.reward is not None and len(ranking) > 1 else None
    if all(place.arm != reward.arm for place in ranking):
        return Refused("unmatched", f"the arm {reward.arm!r} is not in this id's ranking")
    return None


def refusal_under(terms: Terms, reward: StoredReward) -> Refused | None:
    """What these terms alone have against a reward, whichever decision it is for."""
    if reward.mark == "unit" and not terms.by_unit:
        return NOT_BY_UNIT
    if terms.positions > 1 and reward.reward is not None and reward.arm is None:
        return NO_ARM
    return outside_range(reward, terms)


def outside_range(reward: StoredReward, terms: Terms) -> Refused | None:
    if terms.range is not None or 0 <= (reward.reward or 0) <= 1:
        return None
    # It quotes no value, as that may be a source's, and private.
    detail = "the reward is outside [0, 1]: declare the experiment's reward.range"
    return Refused("out_of_range", detail)


def is_in_every_window(time: int, chunk: Chunk) -> bool:
    """Whether the time suits all of the chunk's decisions, so that none need be unpacked."""
    first_end = chunk.time - chunk.spread + chunk.terms.window_ms
    return time >= 0 and chunk.asked - CLOCK_SKEW_MS <= time < first_end


def _outside_window(windows: Windows, window: Window, reward: StoredReward) -> Refused | None:
    length = window.chunk.terms.window_ms
    asked, made = _asked_and_made(windows, window, reward)
    if reward.time >= made + length:
        after = f"{(reward.time - made) / 1000:.3f} s after its decision"
        return Refused("late", f"{after}; the window is {length / 1000:g} s")
    if reward.time < asked - CLOCK_SKEW_MS:
        before = f"{(asked - reward.time) // MINUTE_MS:,} minutes before its context was sent"
        return Refused("out_of_range", f"its time is {before}: check its clock and time zone")
    return None


def _asked_and_made(windows: Windows, window: Window, reward: StoredReward) -> tuple[int, int]:
    """When the context was sent and the decision made, as exactly as this reward needs."""
    chunk = window.chunk
    if is_in_every_window(reward.time, chunk) or reward.time >= chunk.time + chunk.terms.window_ms:
        return chunk.asked, chunk.time
    _, decision = windows.find(window, reward.id)
    return chunk.time - (decision.waited + 1) * MINUTE_MS, chunk.time - decision.earlier


def _is_full(earlier: tuple[StoredReward, ...]) -> bool:
    return sum(event.mark in (None, "fallback") for event in earlier) >= limits.REWARDS_PER_DECISION
