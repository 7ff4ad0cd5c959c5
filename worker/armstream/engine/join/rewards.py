"""Join rewards to their decisions, and close the windows that the watermark has passed."""

from collections import defaultdict

from armstream.engine.chunking import MINUTE_MS
from armstream.engine.ingest.elsewhere import CLOCK_SKEW_MS
from armstream.engine.ingest.intake import Rewards
from armstream.engine.join.outcomes import close
from armstream.engine.join.settling import hint, settle
from armstream.engine.join.waiting import WAIT_MS, Waiting
from armstream.engine.join.watermark import Watermark
from armstream.engine.join.windows import Window, Windows
from armstream.engine.outbox import Outbox
from armstream.engine.shared import Shared
from armstream.formats.chunks import Chunk
from armstream.formats.records import Record, Refused
from armstream.formats.state import Mark, StoredReward, Waiter
from armstream.formats.updates import TEACHING
from armstream_schemas import limits

# Repeats are counted only to weigh them against fallbacks.
_REPEATS_COUNTED = 100

_TOO_MANY = Refused("too_large", f"more than {limits.REWARDS_PER_DECISION:,} rewards for one id")
_UNMATCHED = Refused(
    "unmatched",
    f"no open decision had this id within {WAIT_MS // 1000} s: it was never made, "
    "or its window had closed (see reward.window and reward.grace)",
)


class Join:
    def __init__(self, windows: Windows, waiting: Waiting, shared: Shared) -> None:
        self._windows = windows
        self._waiting = waiting
        self._shared = shared
        # Under `learn: on_reward`, the ids that this step closes, by their window's key.
        self._rewarded: defaultdict[str, list[tuple[Window, str]]] = defaultdict(list)

    def add(self, rewards: Rewards, now: int, out: Outbox) -> Rewards:
        """Join each reward whose decision is pending here. Returns the others."""
        name, events, records = rewards
        pending, others = self._windows.by_id.get(name, {}), Rewards(name, [], [])
        unusual: defaultdict[str, list[tuple[StoredReward, Record]]] = defaultdict(list)
        join = self._windows.join
        for reward, record in zip(events, records, strict=True):
            if (window := pending.get(reward.id)) is None:
                others.events.append(reward)
                others.records.append(record)
            elif _is_usual(reward, window) and reward.id not in unusual:
                join(window, reward)
            else:
                unusual[reward.id].append((reward, record))
        # A chunk at a time, so that each is unpacked once.
        for id in sorted(unusual, key=lambda id: pending[id].key):
            for reward, record in unusual[id]:
                self._add_unusual(pending[id], reward, record, now, out)
        return others

    def wait(self, rewards: Rewards, now: int, out: Outbox) -> None:
        """Hold rewards whose decisions have not come yet."""
        name, waiting, cap = rewards.experiment, self._waiting, self._shared.max_waiting
        unknown = None
        if rewards.events and name not in self._shared.catalog.entries:
            unknown = out.unknown_experiment(name)
        for reward, record in zip(rewards.events, rewards.records, strict=True):
            if unknown:
                out.refuse(record, unknown)
            elif waiting.load >= cap:
                detail = f"{cap:,} rewards already wait for their decisions (max_waiting)"
                out.refuse(record, Refused("overloaded", detail))
            elif waiting.count(name, reward.id) >= limits.REWARDS_PER_DECISION:
                out.refuse(record, _TOO_MANY)
            else:
                waiting.add(Waiter(name, now, record, reward))

    def add_waiting(self, name: str, ids: list[str], now: int, out: Outbox) -> None:
        """Join the rewards that waited for these new decisions."""
        if waiters := self._waiting.take(name, ids):
            rewards = Rewards(name, [it.reward for it in waiters], [it.record for it in waiters])
            self.add(rewards, now, out)

    def mark(self, window: Window, id: str, mark: Mark, now: int, out: Outbox) -> None:
        """Note that an id was asked for again, unless its outcome is written already."""
        earlier = window.rewards.get(id, ())
        most = 1 if mark == "mixed" else _REPEATS_COUNTED
        if not _is_closed(window, earlier) and sum(it.mark == mark for it in earlier) < most:
            self._join(window, StoredReward(id, now, None, mark=mark), out)

    def has_work(self, watermark: Watermark) -> bool:
        return self._windows.any_due(watermark.rewards) or self._waiting.any_expired(
            watermark.contexts
        )

    def close(self, watermark: Watermark, out: Outbox) -> None:
        """Write the outcomes that are due. Call it after all of the step's rewards."""
        windows = self._windows
        windows.store_joins()
        for rewarded in self._rewarded.values():
            windows.pending -= close(windows, rewarded[0][0], out, [id for _, id in rewarded])
        self._rewarded.clear()
        for window in windows.take_due(watermark.rewards, out.budget):
            windows.pending -= close(windows, window, out)
        for waiter in self._waiting.take_expired(watermark.contexts, out.budget):
            out.refuse(waiter.record, _UNMATCHED)

    def _add_unusual(
        self, window: Window, reward: StoredReward, record: Record, now: int, out: Outbox
    ) -> None:
        """Join a reward to its pending decision, count it as a duplicate, or refuse it."""
        chunk, earlier = window.chunk, window.rewards.get(reward.id, ())
        if reward.time < 0:
            # Nothing says when it happened. That its decision is still pending must do.
            reward.time = min(now, chunk.time - chunk.spread + chunk.terms.window_ms - 1)
        if _is_closed(window, earlier) or (
            reward.reward_id is not None and any(it.reward_id == reward.reward_id for it in earlier)
        ):
            out.count("duplicates", "rewards")
        elif refusal := self._outside_window(window, reward):
            out.refuse(record, refusal)
        elif chunk.terms.range is None and not 0 <= (reward.reward or 0) <= 1:
            detail = f"{reward.reward:g} is outside [0, 1]: declare the experiment's reward.range"
            out.refuse(record, Refused("out_of_range", detail))
        elif len(earlier) >= limits.REWARDS_PER_DECISION and _is_full(earlier):
            out.refuse(record, _TOO_MANY)
        else:
            self._join(window, reward, out)

    def _outside_window(self, window: Window, reward: StoredReward) -> Refused | None:
        length = window.chunk.terms.window_ms
        asked, made = self._asked_and_made(window, reward)
        if reward.time >= made + length:
            after = f"{(reward.time - made) / 1000:.3f} s after its decision"
            return Refused("late", f"{after}; the window is {length / 1000:g} s")
        if reward.time < asked - CLOCK_SKEW_MS:
            before = f"{(asked - reward.time) // MINUTE_MS:,} minutes before its context was sent"
            return Refused("out_of_range", f"its time is {before}: check its clock and time zone")
        return None

    def _asked_and_made(self, window: Window, reward: StoredReward) -> tuple[int, int]:
        """When the context was sent and the decision made, as exactly as this reward needs."""
        chunk = window.chunk
        if (
            _is_in_every_window(reward.time, chunk)
            or reward.time >= chunk.time + chunk.terms.window_ms
        ):
            return chunk.asked, chunk.time
        _, decision = self._windows.find(window, reward.id)
        return chunk.time - (decision.waited + 1) * MINUTE_MS, chunk.time - decision.earlier

    def _join(self, window: Window, reward: StoredReward, out: Outbox) -> None:
        earlier, learn = window.rewards.get(reward.id, ()), window.chunk.terms.learn
        self._windows.join(window, reward)
        if learn == "early":
            self._hint(window, earlier, reward, out)
        elif learn == "on_reward" and reward.reward is not None:
            self._rewarded[window.key].append((window, reward.id))

    def _hint(
        self, window: Window, earlier: tuple[StoredReward, ...], reward: StoredReward, out: Outbox
    ) -> None:
        chunk, (_, decision) = window.chunk, self._windows.find(window, reward.id)
        made, terms = chunk.time - decision.earlier, chunk.terms
        before, after = (
            hint(settle(it, made, terms), terms) for it in (earlier, (*earlier, reward))
        )
        if after != before and decision.reason in TEACHING:
            hints = out.hints(chunk.experiment, terms.lineage)
            hints.arms.append(decision.arm)
            hints.changes.append(after - before)
            hints.times.append(made)


def _is_usual(reward: StoredReward, window: Window) -> bool:
    """Whether it is a first reward, in time and in range, that waits for the window to close."""
    chunk = window.chunk
    return (
        chunk.terms.learn == "at_close"
        and reward.id not in window.rewards
        and _is_in_every_window(reward.time, chunk)
        and (chunk.terms.range is not None or 0 <= (reward.reward or 0) <= 1)
    )


def _is_in_every_window(time: int, chunk: Chunk) -> bool:
    first_end = chunk.time - chunk.spread + chunk.terms.window_ms
    return time >= 0 and chunk.asked - CLOCK_SKEW_MS <= time < first_end


def _is_closed(window: Window, earlier: tuple[StoredReward, ...]) -> bool:
    is_rewarded = bool(earlier) and earlier[-1].reward is not None
    return is_rewarded and window.chunk.terms.learn == "on_reward"


def _is_full(earlier: tuple[StoredReward, ...]) -> bool:
    return sum(it.mark in (None, "fallback") for it in earlier) >= limits.REWARDS_PER_DECISION
