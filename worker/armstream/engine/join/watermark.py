"""Up to what time all input has been read.

The watermark follows the offsets that existed at a time on the clock, never the records'
timestamps. So a quiet stream closes windows, a backlog does not, and a wild timestamp is harmless.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from armstream.formats.records import Offsets
from armstream_schemas import Topics

# Under `lock`, a context may be relayed to its id's slot, to its unit's, and back.
CONTEXT_HOPS = 3
_MOST_MARKS = 1_000
_LONGEST_STANDSTILL_MS = 20_000

# The time up to which a source has been read, and how often one of its records may be relayed.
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
        return min([time, *(self.sources.get(name, 0) for name in sources)])


class _Route:
    """The topics that a record may pass through, in order, and how far records have come.

    A mark is a time, with the offsets at which a topic then ended. Once the slots have read that
    far, the time passes on to the next topic. `times` has the latest time to have passed each one.
    """

    def __init__(self, *topics: str) -> None:
        self.times = [0] * len(topics)
        self._hops: list[tuple[str, deque[tuple[int, Offsets]]]] = [
            (topic, deque()) for topic in topics
        ]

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


class Contact(NamedTuple):
    """When Kafka last answered a worker, and until when that worker's watermark stands still."""

    time: int = 0
    still_until: int = 0


class _Marks:
    """What makes a watermark stand still after an outage.

    Applications cannot deliver their rewards while Kafka is away. So once it is back, they get as
    long as it was away, up to 20 s, before windows close again.
    """

    def __init__(self) -> None:
        self.contact = Contact()
        self._was_interrupted = False

    def interrupt(self) -> None:
        """Note that Kafka does not answer."""
        self._was_interrupted = self._was_interrupted or self.contact.time > 0

    def take_over(self, contact: Contact) -> None:
        """Go on from another's last contact. Kafka may have been away for all the time since."""
        self.contact, self._was_interrupted = contact, True

    def _stands_still(self, now: int) -> bool:
        last_time, until = self.contact
        if self._was_interrupted:
            until = min(max(until, now + (now - last_time)), now + _LONGEST_STANDSTILL_MS)
        self.contact, self._was_interrupted = Contact(now, until), False
        return now < until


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

    A reward may be relayed once, and a context CONTEXT_HOPS times. A notice or a candidate then
    takes one more hop, to its unit's shard.
    """

    def __init__(self, topics: Topics) -> None:
        super().__init__()
        self.current = Watermark()
        self._relay = topics.relay
        self._rewards = _Route(topics.rewards, *[topics.relay] * 2)
        self._contexts = _Route(topics.contexts, *[topics.relay] * (CONTEXT_HOPS + 1))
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
            name: self._sources.get(name) or _Route(*[self._relay] * CONTEXT_HOPS)
            for name in sources
        }
        relayed = {}
        for name, (time, hops) in sources.items():
            self._sources[name].observe(time, ends, read)
            relayed[name] = self._sources[name].times[hops - 1]
        self.current = Watermark(rewards, contexts, candidates, notices, relayed)
