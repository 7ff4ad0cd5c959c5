"""Why a reward cannot join its decision."""

from collections.abc import Set

from armstream.decide.reward_terms import NO_ARM, bad_values, has_values
from armstream.engine.chunking import MINUTE_MS
from armstream.engine.ingest.logged import CLOCK_SKEW_MS
from armstream.engine.join.windows import Window, Windows
from armstream.formats.chunks import Chunk
from armstream.formats.records import Refused
from armstream.formats.state import StoredReward
from armstream_schemas import limits

TOO_MANY = Refused("too_large", f"more than {limits.REWARDS_PER_DECISION:,} rewards for one id")


def refusal_of(
    windows: Windows,
    window: Window,
    reward: StoredReward,
    earlier: tuple[StoredReward, ...],
    declared: Set[str],
) -> Refused | None:
    """None if it may join. `earlier` is what has joined the same decision.

    `declared` are the experiment's metrics today.
    """
    if len(earlier) >= limits.REWARDS_PER_DECISION and _is_full(earlier):
        return TOO_MANY
    terms = window.chunk.terms
    refusal = _outside_window(windows, window, reward) or bad_values(reward, terms, declared)
    if refusal or terms.positions == 1:
        return refusal
    ranking = windows.find(window, reward.id)[1].ranking or []
    if reward.arm is None:
        # With one arm there is no doubt, as for a decision from before `positions` was set.
        return NO_ARM if has_values(reward) and len(ranking) > 1 else None
    if all(place.arm != reward.arm for place in ranking):
        return Refused("unmatched", f"the arm {reward.arm!r} is not in this id's ranking")
    return None


def span_of_every_window(chunk: Chunk) -> tuple[int, int]:
    """The start and end of the times that suit all its decisions, so that none need be unpacked."""
    return max(chunk.asked - CLOCK_SKEW_MS, 0), chunk.time - chunk.spread + chunk.terms.window_ms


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
    start, end = span_of_every_window(chunk)
    if start <= reward.time < end or reward.time >= chunk.time + chunk.terms.window_ms:
        return chunk.asked, chunk.time
    _, decision = windows.find(window, reward.id)
    return chunk.time - (decision.waited + 1) * MINUTE_MS, chunk.time - decision.earlier


def _is_full(earlier: tuple[StoredReward, ...]) -> bool:
    return sum(event.mark in (None, "fallback") for event in earlier) >= limits.REWARDS_PER_DECISION
