"""Join rewards to their decisions, and close the windows that the watermark has passed."""

from collections import defaultdict

from armstream.engine.ingest.decoding import Signal
from armstream.engine.join.outcomes import close, hint, settle
from armstream.engine.join.waiting import WAIT_MS, Waiter, Waiting
from armstream.engine.join.watermark import Watermark
from armstream.engine.join.windows import Window, Windows
from armstream.engine.outbox import Outbox
from armstream.formats.records import Record, Refused
from armstream.formats.updates import TEACHING
from armstream_schemas import limits

# So that a step stays short after an outage. The rest is closed by the next ones.
_MOST_IN_A_STEP = 10_000

_TOO_MANY = Refused("too_large", f"more than {limits.REWARDS_PER_DECISION:,} rewards for one id")
_UNMATCHED = Refused(
    "unmatched",
    f"no open decision had this id within {WAIT_MS // 1000} s: it was never made, "
    "or its window had closed (see reward.window and reward.grace)",
)


class Join:
    def __init__(self, windows: Windows, waiting: Waiting, max_waiting: int) -> None:
        self._windows = windows
        self._waiting = waiting
        self._max_waiting = max_waiting
        self._rewarded: defaultdict[str, list[tuple[Window, str]]] = defaultdict(list)

    def add(self, window: Window, record: Record, signal: Signal, out: Outbox) -> None:
        """Join a reward to its pending decision, count it as a duplicate, or refuse it."""
        chunk, terms = window.chunk, window.chunk.terms
        earlier = window.signals.get(signal.id, ())
        if earlier and _is_duplicate(signal, earlier, terms.learn):
            out.count("duplicates", "rewards")
        elif signal.time >= chunk.time + terms.window_ms:
            after, window_s = (signal.time - chunk.time) / 1000, terms.window_ms / 1000
            detail = f"{after:.3f} s after its decision; the window is {window_s:g} s"
            out.refuse(record, Refused("late", detail))
        elif terms.range is None and not 0 <= (signal.reward or 0) <= 1:
            detail = f"{signal.reward:g} is outside [0, 1]: declare the experiment's reward.range"
            out.refuse(record, Refused("out_of_range", detail))
        elif len(earlier) >= limits.REWARDS_PER_DECISION:
            out.refuse(record, _TOO_MANY)
        else:
            self._windows.join(window, signal)
            if terms.learn == "early":
                _hint(window, earlier, signal, out)
            elif terms.learn == "on_reward" and signal.reward is not None:
                self._rewarded[window.key].append((window, signal.id))

    def wait(self, waiter: Waiter, out: Outbox) -> None:
        """Hold a reward whose decision is not here."""
        if self._waiting.load >= self._max_waiting:
            detail = f"{self._max_waiting:,} rewards already wait for their decisions (max_waiting)"
            out.refuse(waiter.record, Refused("overloaded", detail))
        elif (
            self._waiting.count(waiter.experiment, waiter.signal.id) >= limits.REWARDS_PER_DECISION
        ):
            out.refuse(waiter.record, _TOO_MANY)
        else:
            self._waiting.add(waiter)

    def add_waiting(self, name: str, ids: list[str], out: Outbox) -> None:
        """Join the rewards that waited for these new decisions."""
        for waiter in self._waiting.take(name, ids):
            window = self._windows.by_id[name][waiter.signal.id]
            self.add(window, waiter.record, waiter.signal, out)

    def has_work(self, watermark: Watermark) -> bool:
        return self._windows.any_due(watermark.rewards) or self._waiting.any_expired(
            watermark.contexts
        )

    def finish_step(self, watermark: Watermark, out: Outbox) -> None:
        """Write the outcomes that are due. Call it after all of the step's rewards."""
        windows = self._windows
        windows.store_joins()
        for rewarded in self._rewarded.values():
            windows.pending -= close(rewarded[0][0], out, only=[id for _, id in rewarded])
        self._rewarded.clear()
        for window in windows.take_due(watermark.rewards, _MOST_IN_A_STEP):
            windows.pending -= close(window, out)
        for waiter in self._waiting.take_expired(watermark.contexts, _MOST_IN_A_STEP):
            out.refuse(waiter.record, _UNMATCHED)


def _is_duplicate(signal: Signal, earlier: tuple[Signal, ...], learn: str) -> bool:
    if learn == "on_reward" and earlier[-1].reward is not None:
        return True
    return signal.reward_id is not None and any(it.reward_id == signal.reward_id for it in earlier)


def _hint(window: Window, earlier: tuple[Signal, ...], signal: Signal, out: Outbox) -> None:
    chunk, (_, row) = window.chunk, window.find(signal.id)
    before, after = (hint(settle(it, chunk), chunk.terms) for it in (earlier, (*earlier, signal)))
    if after != before and row.reason in TEACHING:
        hints = out.hints(chunk.experiment, chunk.terms.lineage)
        hints.arms.append(row.arm)
        hints.changes.append(after - before)
        hints.times.append(chunk.time)
