"""Up to what time all input has been read.

The watermark follows the offsets that existed at a time on the clock, never the records'
timestamps. So a quiet stream closes windows, a backlog does not, and a wild timestamp is harmless.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from armstream.formats.records import Offsets
from armstream_schemas import Topics

_MOST_MARKS = 1_000
_LONGEST_HOLD_MS = 20_000

# The time of a source's SourceMarks, and how often one of its records may be relayed.
SourceTime = tuple[int, int]


class Watermark(NamedTuple):
    """For each kind of input, all that was in Kafka by this time has reached its shard."""

    rewards: int = 0
    contexts: int = 0
    # Decisions have gone on to their units' shards, and so has the word that one was not shown.
    candidates: int = 0
    notices: int = 0
    # By the source's name.
    sources: Mapping[str, int] = {}

    def with_sources(self, time: int, sources: Iterable[str]) -> int:
        """One of the times above, held back for an experiment by its own sources."""
        return min([time, *(self.sources.get(it, 0) for it in sources)])


class _Route:
    """Follows marks in time along the topics that a record may pass through.

    `times` has, for each of those, up to when all records have come that far.
    """

    def __init__(self, *topics: str) -> None:
        self.times = [0] * len(topics)
        self._hops: list[tuple[str, deque[tuple[int, Offsets]]]] = [(it, deque()) for it in topics]

    def observe(self, now: int, ends: Offsets, read: Offsets) -> None:
        passed: int | None = now
        for hop, (topic, marks) in enumerate(self._hops):
            if passed is not None:
                needed = {at: end for at, end in ends.items() if at[0] == topic}
                if marks and (marks[-1][1] == needed or len(marks) >= _MOST_MARKS):
                    marks.pop()
                marks.append((passed, needed))
            passed = None
            while marks and all(read.get(at, 0) >= end for at, end in marks[0][1].items()):
                passed = marks.popleft()[0]
            self.times[hop] = max(self.times[hop], passed or 0)


class _Marks:
    def __init__(self) -> None:
        self._observed = self._held_until = 0
        self._was_interrupted = False

    def interrupt(self) -> None:
        """Kafka does not answer. Applications cannot deliver their rewards meanwhile.

        So once it is back, the watermark stands still for as long as it was away, up to 20 s.
        """
        self._was_interrupted = self._observed > 0

    def _stands_still(self, now: int) -> bool:
        if self._was_interrupted:
            hold = min(now - self._observed, _LONGEST_HOLD_MS)
            self._held_until = max(self._held_until, now + hold)
        self._observed, self._was_interrupted = now, False
        return now < self._held_until


class SourceMarks(_Marks):
    """Up to what `time` the slots have read a source's topic. Some of it is then in `relay`."""

    def __init__(self, topic: str) -> None:
        super().__init__()
        self._route = _Route(topic)

    @property
    def time(self) -> int:
        return self._route.times[0]

    def observe(self, now: int, ends: Offsets, read: Offsets) -> None:
        if not self._stands_still(now):
            self._route.observe(now, ends, read)


class Watermarks(_Marks):
    """Works out the `current` watermark from the offsets of the worker's own topics and sources.

    A reward may be relayed once, and under `lock` a context twice. A notice or a candidate then
    takes one more hop, to its unit's shard.
    """

    def __init__(self, topics: Topics) -> None:
        super().__init__()
        self.current = Watermark()
        self._relay = topics.relay
        self._rewards = _Route(topics.rewards, *[topics.relay] * 2)
        self._contexts = _Route(topics.contexts, *[topics.relay] * 3)
        self._sources: dict[str, _Route] = {}

    def observe(
        self, now: int, ends: Offsets, read: Offsets, sources: Mapping[str, SourceTime] = {}
    ) -> None:
        """Take in the shards' committed offsets (`read`) and the high watermarks (`ends`).

        `ends` must have been asked for after `now`, `read` and `sources` were noted.
        """
        if self._stands_still(now):
            return
        self._rewards.observe(now, ends, read)
        self._contexts.observe(now, ends, read)
        *_, rewards, notices = self._rewards.times
        *_, contexts, candidates = self._contexts.times
        self._sources = {
            name: self._sources.get(name) or _Route(self._relay, self._relay) for name in sources
        }
        relayed = {}
        for name, (time, hops) in sources.items():
            self._sources[name].observe(time, ends, read)
            relayed[name] = self._sources[name].times[hops - 1]
        self.current = Watermark(rewards, contexts, candidates, notices, relayed)
