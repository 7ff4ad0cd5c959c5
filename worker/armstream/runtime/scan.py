"""Read a whole topic in order of time and in bounded memory, for a command."""

import asyncio
import heapq
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from operator import attrgetter

from armstream.formats.records import Offsets, Record
from armstream.runtime.feed import Allowance, Feed
from armstream.runtime.kafka.startup import need_topics, user_errors
from armstream.runtime.kafka.transport import open_transport
from armstream.runtime.transport import LostInput, Partition, Transport
from armstream_schemas import ArmstreamError, Connection

# Longer than a dead worker's open transaction can hold a reader back.
_PATIENCE_SECONDS = 120
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1_000, 1_000_000


class Scan:
    """A reader of one topic, from its oldest records on. Every method blocks."""

    def __init__(self, runner: asyncio.Runner, transport: Transport, topic: str) -> None:
        self._run = runner.run
        self._transport = transport
        self._topic = topic
        self._feed = Feed(transport)
        self._run(self._feed.open(transport.partitions(topic)))
        self.starts = dict(self._feed.positions)
        # The timestamp of the oldest record that each partition has given.
        self.oldest: dict[Partition, int] = {}

    def ends(self) -> Offsets:
        """Where the partitions end now, with the transactions that are still open."""
        self._run(self._transport.refresh())
        partitions = self._transport.partitions(self._topic)
        if new := [at for at in partitions if at not in self._feed.positions]:
            self._run(self._feed.open(new))
        return self._run(self._transport.offsets(partitions, "high"))

    def left(self, ends: Offsets) -> int:
        """How many offsets are still to be read."""
        return sum(max(end - self._feed.positions[at], 0) for at, end in ends.items())

    def until(self, ends: Offsets) -> Iterator[Record]:
        """The next committed records, at least up to these offsets."""
        partitions = (self._partition(at, end) for at, end in ends.items())
        return heapq.merge(*partitions, key=attrgetter("timestamp"))

    def _partition(self, at: Partition, end: int) -> Iterator[Record]:
        feed = self._feed
        while (position := feed.positions[at]) < end:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not feed.has_unread(at) and feed.positions[at] == position:
                if time.monotonic() > deadline:
                    raise ArmstreamError(f"timed out reading {at[0]} at offset {position}")
                self._run(feed.fill(seconds=1))
            if records := feed.take(at, Allowance(_ROWS_AT_ONCE, _BYTES_AT_ONCE)):
                self.oldest.setdefault(at, records[0].timestamp)
            yield from records


@contextmanager
def scanning(connection: Connection, topic: str) -> Iterator[Scan]:
    """A scan whose errors become ArmstreamError."""
    with user_errors(connection), asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            transport = runner.run(stack.enter_async_context(open_transport(connection, [topic])))
            need_topics(transport.cluster, [topic])
            yield Scan(runner, transport, topic)
        except LostInput:
            raise ArmstreamError(
                f"Kafka removed records of {topic} while they were being read; try again"
            ) from None
        finally:
            runner.run(stack.aclose())
