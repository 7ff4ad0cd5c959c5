"""Counts of this process's own work. Only what was committed is added."""

from bisect import bisect_left, bisect_right
from collections import Counter
from typing import get_args

from armstream.engine.outbox import Counted, Outbox
from armstream_schemas.events import DeadLetterReason

_SHORT = (0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 300)
_LONG = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1_800, 3_600, 21_600, 86_400, 604_800)


class Histogram:
    """Takes a batch at a time: prometheus-client's own costs as much as a whole decision."""

    def __init__(self, seconds: tuple[float, ...]) -> None:
        self.bounds = (*seconds, float("inf"))
        self.cumulative = [0] * len(self.bounds)
        self.total = 0.0

    def observe(self, milliseconds: list[int] | list[float]) -> None:
        if milliseconds:
            values = sorted(milliseconds)
            counts = zip(self.cumulative, self.bounds, strict=True)
            self.cumulative = [old + bisect_right(values, 1000 * bound) for old, bound in counts]
            # One wild timestamp must not ruin the sum, so a value counts as the last bound at most.
            most = 1000 * self.bounds[-2]
            low, high = bisect_left(values, 0), bisect_right(values, most)
            self.total += (sum(values[low:high]) + most * (len(values) - high)) / 1000


class Counters:
    def __init__(self) -> None:
        # Series start at zero, so that Prometheus sees their first increase.
        self.counts: Counter[tuple[Counted, tuple[str, ...]]] = Counter()
        for reason in get_args(DeadLetterReason):
            self.counts["dead_letters", (reason,)] = 0
        for topic in ("contexts", "rewards"):
            self.counts["duplicates", (topic,)] = self.counts["relayed", (topic,)] = 0
        self.restores = 0
        self.decision_latency = Histogram(_SHORT)
        self.reward_delay = Histogram(_LONG)
        self.commit_time = Histogram(_SHORT)

    def add(self, out: Outbox, commit_seconds: float, now: int) -> None:
        self.counts.update(out.counts)
        self.decision_latency.observe([now - it for it in out.context_times])
        self.reward_delay.observe(out.reward_delays)
        self.commit_time.observe([1000 * commit_seconds])
