"""Join rewards to their decisions, and close the windows that the watermark has passed."""

import math
from collections import defaultdict
from collections.abc import Collection

from armstream.decide.catalog import Entry
from armstream.decide.reward_terms import bad_values, has_values
from armstream.engine.ingest.intake import Rewards
from armstream.engine.join.costs import report_costs
from armstream.engine.join.outcomes import close
from armstream.engine.join.reward_checks import TOO_MANY, refusal_of, span_of_every_window
from armstream.engine.join.settling import hint, settle
from armstream.engine.join.waiting import WAIT_MS, Waiting
from armstream.engine.join.watermark import Watermark
from armstream.engine.join.windows import Window, Windows
from armstream.engine.outbox import Outbox
from armstream.engine.shared import Shared
from armstream.engine.units.messages import send_notice
from armstream.formats.records import Record, Refused
from armstream.formats.state import Mark, StoredReward, Waiter
from armstream.formats.units import Credits
from armstream.formats.updates import TEACHING
from armstream_schemas import limits

# Repeats are counted only to weigh them against fallbacks.
_REPEATS_COUNTED = 100

_UNMATCHED = Refused(
    "unmatched",
    f"no open decision had this id within {WAIT_MS // 1000} s: it was never made, "
    "or its window had closed (see reward.window and reward.grace)",
)
_DELAYED = Refused(
    "unmatched",
    "it reached Kafka more than reward.grace after it happened, and no open decision had this id: "
    "its sender may have been cut off until the window had closed",
)
_AFTER_REWARD = Refused(
    "late", "under learn: on_reward the reward closed the window: send metrics with it, or before"
)

# The first time and the end of the times, the lowest and the highest reward, and whether the
# window's decisions belong to the current model.
_Usual = tuple[int, int, float, float, bool]


class Join:
    """Puts each reward with its pending decision, or has it wait, or refuses it."""

    def __init__(self, windows: Windows, waiting: Waiting, shared: Shared) -> None:
        self._windows = windows
        self._waiting = waiting
        self._shared = shared
        # Under `learn: on_reward`, the ids that this step closes, by their window's key.
        self._rewarded: defaultdict[str, list[tuple[Window, str]]] = defaultdict(list)

    def add(self, rewards: Rewards, now: int, out: Outbox, *, by_unit: bool = False) -> Rewards:
        """Join each reward whose decision is pending here. Returns the others."""
        name, events, records = rewards
        pending, others = self._windows.by_id.get(name, {}), Rewards(name, [], [])
        unusual: defaultdict[str, list[tuple[StoredReward, Record]]] = defaultdict(list)
        join, credited, entry = self._windows.join, [], self._shared.catalog.entries.get(name)
        declared, limited = self._shared.catalog.metrics(name), self._limited(name)
        usual_by_window: dict[str, _Usual] = {}
        previous = None
        for reward, record in zip(events, records, strict=True):
            if (window := pending.get(id := reward.id)) is None:
                others.events.append(reward)
                others.records.append(record)
                continue
            if window is not previous:
                if (usual := usual_by_window.get(window.key)) is None:
                    usual = usual_by_window[window.key] = _usual(window, by_unit, entry)
                previous, (start, end, low, high, is_current) = window, usual
            # Most are first rewards, in time and in range, that only wait for the close.
            if (
                start <= reward.time < end
                and ((value := reward.reward) is None or low <= value <= high)
                and id not in window.rewards
                and id not in unusual
                and (reward.metrics is None or not bad_values(reward, window.chunk.terms, declared))
            ):
                if limited:
                    report_costs(self._windows, window, reward, limited, out)
                join(window, reward)
                if (is_current and value is not None) or _is_counted(reward, record, window, entry):
                    credited.append(record)
            else:
                unusual[id].append((reward, record))
        out.count_fates(name, "credited", credited)
        # A chunk at a time, so that each is unpacked once.
        for id in sorted(unusual, key=lambda id: pending[id].key):
            for reward, record in unusual[id]:
                self._add_unusual(pending[id], reward, record, by_unit, now, out)
        return others

    def add_credits(self, credits: Credits, now: int, out: Outbox) -> None:
        """Join rewards for which their units' shard has chosen the decisions."""
        for reward, key, row in zip(credits.rewards, credits.chunks, credits.rows, strict=True):
            reward.id, reward.mark = self._windows.by_key[key].chunk.ids[row], None
        rewards = Rewards(credits.experiment, credits.rewards, credits.records)
        self.add(rewards, now, out, by_unit=True)

    def wait(self, rewards: Rewards, watermark: Watermark, now: int, out: Outbox) -> None:
        """Keep rewards whose decisions have not come yet."""
        name, waiting, cap = rewards.experiment, self._waiting, self._shared.max_waiting
        entry = self._shared.catalog.entries.get(name)
        unknown = out.unknown_experiment(name) if rewards.events and not entry else None
        # These rewards reached Kafka after the watermark, since all that came before it was read.
        delayed_before = watermark.rewards - entry.terms.grace_ms if entry else 0
        for reward, record in zip(rewards.events, rewards.records, strict=True):
            if unknown:
                out.refuse(record, unknown)
            elif waiting.load >= cap:
                detail = f"{cap:,} rewards already wait for their decisions (max_waiting)"
                out.refuse(record, Refused("overloaded", detail))
            elif waiting.count(name, reward.id) >= limits.REWARDS_PER_DECISION:
                out.refuse(record, TOO_MANY)
            else:
                waiting.add(Waiter(name, now, record, reward, 0 <= reward.time < delayed_before))

    def add_waiting(self, name: str, ids: list[str], now: int, out: Outbox) -> None:
        """Join the rewards that waited for these new decisions."""
        if waiters := self._waiting.take(name, ids):
            rewards = Rewards(
                name, [waiter.reward for waiter in waiters], [waiter.record for waiter in waiters]
            )
            self.add(rewards, now, out)

    def mark_repeat(self, window: Window, id: str, is_mixed: bool, now: int, out: Outbox) -> None:
        """Note that an id was asked for again, unless its outcome is written already."""
        earlier = window.rewards.get(id, ())
        marks = [event.mark for event in earlier]
        mark: Mark = "mixed" if is_mixed and "mixed" not in marks else "repeat"
        if not _is_closed(window, earlier) and marks.count(mark) < _REPEATS_COUNTED:
            self._join(window, StoredReward(id, now, None, mark=mark), out)

    def has_work(self, watermark: Watermark) -> bool:
        return self._windows.any_due(watermark) or self._waiting.any_expired(watermark)

    def close(self, watermark: Watermark, out: Outbox) -> None:
        """Write the outcomes that are due. Call it after all of the step's rewards."""
        windows = self._windows
        windows.store_joins()
        for rewarded in self._rewarded.values():
            windows.pending -= close(windows, rewarded[0][0], out, [id for _, id in rewarded])
        self._rewarded.clear()
        for window in windows.take_due(watermark, out.budget):
            windows.pending -= close(windows, window, out)
        for waiter in self._waiting.take_expired(watermark, out.budget):
            name, record = waiter.experiment, waiter.record
            _refuse(name, record, _DELAYED if waiter.is_delayed else _UNMATCHED, out)
            out.count_fate(name, "delayed", "", int(waiter.is_delayed))

    def _add_unusual(
        self,
        window: Window,
        reward: StoredReward,
        record: Record,
        by_unit: bool,
        now: int,
        out: Outbox,
    ) -> None:
        """Join a reward to its pending decision, count it as a duplicate, or refuse it."""
        chunk, earlier = window.chunk, window.rewards.get(reward.id, ())
        if reward.time < 0:
            # Nothing says when it happened. That its decision is still pending must do.
            reward.time = min(now, chunk.time - chunk.spread + chunk.terms.window_ms - 1)
        is_closed, declared = (
            _is_closed(window, earlier),
            self._shared.catalog.metrics(chunk.experiment),
        )
        is_copy = reward.reward_id is not None and any(
            event.reward_id == reward.reward_id and event.kinds() & reward.kinds()
            for event in earlier
        )
        if is_closed and not is_copy and reward.reward is None and reward.metrics:
            _refuse(chunk.experiment, record, _AFTER_REWARD, out, by_unit)
        elif is_closed or is_copy:
            out.count("duplicates", "rewards")
            out.count_fate(chunk.experiment, "duplicate", record.source, 1)
        elif refusal := refusal_of(self._windows, window, reward, earlier, declared):
            _refuse(chunk.experiment, record, refusal, out, by_unit)
        else:
            self._join(window, reward, out, by_unit)
            if _is_counted(
                reward, record, window, self._shared.catalog.entries.get(chunk.experiment)
            ):
                out.count_fate(chunk.experiment, "credited", record.source, 1)

    def _join(
        self, window: Window, reward: StoredReward, out: Outbox, by_unit: bool = False
    ) -> None:
        earlier, learn = window.rewards.get(reward.id, ()), window.chunk.terms.learn
        if reward.metrics and (limited := self._limited(window.chunk.experiment)):
            report_costs(self._windows, window, reward, limited, out)
        self._windows.join(window, reward)
        if window.chunk.terms.by_unit and not by_unit:
            send_notice(window.key, *self._windows.find(window, reward.id), reward, out)
        if learn == "early":
            self._hint(window, earlier, reward, out)
        elif learn == "on_reward" and reward.reward is not None:
            self._rewarded[window.key].append((window, reward.id))

    def _limited(self, name: str) -> Collection[str]:
        entry = self._shared.catalog.entries.get(name)
        return entry.experiment.limited if entry else ()

    def _hint(
        self, window: Window, earlier: tuple[StoredReward, ...], reward: StoredReward, out: Outbox
    ) -> None:
        chunk, (_, decision) = window.chunk, self._windows.find(window, reward.id)
        made, terms = chunk.time - decision.earlier, chunk.terms
        before, after = (
            hint(settle(events, made, terms), terms) for events in (earlier, (*earlier, reward))
        )
        if after != before and decision.reason in TEACHING:
            hints = out.hints(chunk.experiment, terms.lineage)
            hints.arms.append(decision.arm)
            hints.changes.append(after - before)
            hints.times.append(made)


def _refuse(
    name: str, record: Record, refusal: Refused, out: Outbox, by_unit: bool = False
) -> None:
    """Write a dead letter, or only count a reward that merely found no decision.

    That is no fault in a source's reward or a unit's, whose sender knows nothing of our decisions.
    """
    if (by_unit or record.source) and refusal.reason in ("late", "unmatched"):
        out.count_missed(name, [record], lambda _: refusal.detail)
    else:
        out.refuse(record, refusal, cause="delayed" if refusal is _DELAYED else None)


def _usual(window: Window, by_unit: bool, entry: Entry | None) -> _Usual:
    """Which rewards can join this window with no further look at their decisions."""
    terms = window.chunk.terms
    only_waits = terms.learn == "at_close" and terms.positions == 1
    is_allowed = by_unit or not terms.by_unit
    start, end = span_of_every_window(window.chunk) if only_waits and is_allowed else (0, 0)
    low, high = (0.0, 1.0) if terms.range is None else (-math.inf, math.inf)
    return start, end, low, high, bool(entry and entry.continues(terms.lineage))


def _is_counted(reward: StoredReward, record: Record, window: Window, entry: Entry | None) -> bool:
    """A ledger counts the rewards of its own decisions, and all that it has read from a source."""
    is_ours = bool(record.source or (entry and entry.continues(window.chunk.terms.lineage)))
    return is_ours and has_values(reward)


def _is_closed(window: Window, earlier: tuple[StoredReward, ...]) -> bool:
    is_rewarded = bool(earlier) and earlier[-1].reward is not None
    return is_rewarded and window.chunk.terms.learn == "on_reward"
