"""Up to what time all input has been read.

The watermark follows the offsets that existed at a time on the clock, never the records'
timestamps. So a quiet stream closes windows, a backlog does not, and a wild timestamp is harmless.
"""

from collections import deque
from typing import NamedTuple

from armstream.formats.records import Offsets
from armstream_schemas import Topics

_MOST_MARKS = 1_000
_LONGEST_HOLD_MS = 20_000


class Watermark(NamedTuple):
    """Every reward, and every context, that was in Kafka by this time has reached its shard."""

    rewards: int = 0
    contexts: int = 0


class _Route:
    """Follows marks in time along the topics that a record may pass through."""

    def __init__(self, *topics: str) -> None:
        self.time = 0
        self._hops: list[tuple[str, deque[tuple[int, Offsets]]]] = [(it, deque()) for it in topics]

    def observe(self, now: int, ends: Offsets, read: Offsets) -> None:
        passed: int | None = now
        for topic, marks in self._hops:
            if passed is not None:
                needed = {at: end for at, end in ends.items() if at[0] == topic}
                if marks and (marks[-1][1] == needed or len(marks) >= _MOST_MARKS):
                    marks.pop()
                marks.append((passed, needed))
            passed = None
            while marks and all(read.get(at, 0) >= end for at, end in marks[0][1].items()):
                passed = marks.popleft()[0]
        self.time = max(self.time, passed or 0)


class Watermarks:
    """A reward may be relayed once. Under `lock`, a context may be relayed twice."""

    def __init__(self, topics: Topics) -> None:
        self.current = Watermark()
        self._observed = self._held_until = 0
        self._was_interrupted = False
        self._rewards = _Route(topics.rewards, topics.relay)
        self._contexts = _Route(topics.contexts, topics.relay, topics.relay)

    def interrupt(self) -> None:
        """Kafka does not answer. Applications cannot deliver their rewards meanwhile.

        So once it is back, the watermark stands still for as long as it was away, up to 20 s.
        """
        self._was_interrupted = self._observed > 0

    def observe(self, now: int, ends: Offsets, read: Offsets) -> None:
        """Take in the shards' committed offsets (`read`) and the high watermarks (`ends`).

        `ends` must have been asked for after both `now` and `read` were noted.
        """
        if self._was_interrupted:
            hold = min(now - self._observed, _LONGEST_HOLD_MS)
            self._held_until = max(self._held_until, now + hold)
        self._observed, self._was_interrupted = now, False
        if now < self._held_until:
            return
        self._rewards.observe(now, ends, read)
        self._contexts.observe(now, ends, read)
        self.current = Watermark(self._rewards.time, self._contexts.time)
