"""Follow the two topics that every worker needs whole: `experiments` and `policies`."""

import asyncio

from armstream.decide.replica import Replica
from armstream.formats.records import Offsets, Record
from armstream.runtime.feed import Feed
from armstream.runtime.kafka.cluster import OUTAGE, raise_if_denied
from armstream.runtime.observe import logs
from armstream.runtime.transport import LostInput, Transport
from armstream_schemas import Topics

_RETRY_SECONDS = 0.25


class Follower:
    """Feeds a replica through the worker's transport."""

    def __init__(self, topics: Topics, transport: Transport) -> None:
        self.replica = Replica(topics, on_fault=_log_fault)
        self._topics = topics
        self._transport = transport
        self._feed = Feed(transport)
        self._advanced = asyncio.Event()
        # Records of `experiments` that wait for a model, and where `policies` ended after them.
        self._waiting: list[Record] = []
        self._models_end: Offsets | None = None

    async def run(self) -> None:
        while True:
            await self.read()

    async def read(self) -> None:
        """Wait for records, and take them in."""
        feed, topics = self._feed, self._topics
        try:
            partitions = self._transport.partitions(topics.experiments, topics.policies)
            if new := [at for at in partitions if at not in feed.positions]:
                await feed.open(new)
            if self._waiting and self._models_end is None:
                models = self._transport.partitions(topics.policies)
                self._models_end = await self._transport.offsets(models, "stable")
            else:
                await feed.fill(seconds=5)
        except LostInput as error:
            # These topics are compacted, so reading one again from its start loses nothing.
            feed.forget(error.partition[0])
        except OUTAGE as error:
            raise_if_denied(error)
            await asyncio.sleep(_RETRY_SECONDS)
        for record in feed.take_some():
            is_queued = self._waiting and record.topic == topics.experiments
            if is_queued or self.replica.lacks_model_for(record):
                self._waiting, self._models_end = [*self._waiting, record], None
            else:
                self.replica.apply(record)
        if self._models_end is not None and self._has_read(self._models_end):
            for record in self._waiting:
                self.replica.apply(record)
            self._waiting, self._models_end = [], None
        self._advanced.set()
        self._advanced.clear()

    def complete_at(self) -> float:
        """The time, by `time.monotonic`, up to which all that was committed has been read."""
        return self._feed.complete_at()

    def has_reached(self, ends: Offsets) -> bool:
        return not self._waiting and self._has_read(ends)

    def _has_read(self, ends: Offsets) -> bool:
        return all(self._feed.positions.get(at, 0) >= end for at, end in ends.items())

    async def catch_up(self, topic: str, also: Offsets | None = None) -> None:
        """Wait while `run` reads all that the topic holds now, and up to the offsets `also`."""
        ends = await self._transport.offsets(self._transport.partitions(topic), "stable")
        while not self.has_reached(ends | (also or {})):
            await self._advanced.wait()


def _log_fault(record: Record, fault: str) -> None:
    logs.warning("experiment ignored", offset=record.offset, cause=fault)
