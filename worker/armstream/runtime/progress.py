"""Share how far this worker's slots have read, and work out the watermark from everyone's."""

import asyncio
import time
from typing import Protocol

from armstream.engine.join.watermark import Contact, SourceTime, Watermarks
from armstream.engine.slot import Slot
from armstream.formats.records import Offsets
from armstream.runtime.clock import now_ms
from armstream.runtime.kafka.cluster import OUTAGE, raise_if_denied
from armstream.runtime.observe import logs
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.transport import Partition, Transport
from armstream_schemas import Topics

_TICK_SECONDS = 0.4
# A worker that starts takes the age of the last noted contact for the length of an outage.
_NOTE_CONTACT_MS = 2_000
# A worker that was frozen for this long may have missed a whole outage.
_SILENCE_MS = 10_000


def input_topics(topics: Topics) -> tuple[str, str, str, str]:
    """The topics that a slot reads, in the order of Batch's fields."""
    return topics.contexts, topics.rewards, topics.relay, topics.updates


class SharedOffsets(Protocol):
    """Where workers show each other their offsets. Those of a deleted topic are deleted with it."""

    async def read(self, partitions: list[Partition]) -> Offsets: ...

    async def write(self, offsets: Offsets) -> None: ...


class SharedProgress(SharedOffsets, Protocol):
    """Beside the offsets, workers note their last contact with Kafka for those that start later."""

    async def read_contact(self, at: Partition) -> Contact | None: ...

    async def write_contact(self, at: Partition, contact: Contact) -> None: ...


class Progress:
    """A worker's regular look at how far all slots have read, which moves its `watermarks`."""

    def __init__(
        self, settings: WorkerSettings, transport: Transport, group: SharedProgress, slots: int
    ) -> None:
        self.watermarks = Watermarks(settings.topics)
        self.ends: Offsets = {}
        self.source_times: dict[str, SourceTime] = {}
        self.started = now_ms()
        self.last_contact = self.last_outage = time.monotonic()
        self._topics = settings.topics
        self._transport = transport
        self._group = group
        # A group keeps notes only beside offsets, and nothing else has an offset in this partition.
        self._contact_place = settings.topics.slots, 0
        self._noted = Contact()
        self._committed: dict[int, tuple[Offsets, dict[str, str]]] = {}
        self._topic_ids: dict[str, str | None] = {}
        self._slots = slots
        self._partitions: list[Partition] = []
        self._by_slot: list[list[Partition]] = []

    def note(self, slot: Slot) -> None:
        """Take in a slot's offsets, which must be those of its last transaction."""
        self._committed[slot.number] = dict(slot.offsets), dict(slot.topic_ids)

    def forget(self, slot: int) -> None:
        self._committed.pop(slot, None)

    def committed(self, label: str) -> dict[int, int]:
        """This worker's offsets in a source, by partition."""
        every = (pair for offsets, _ in self._committed.values() for pair in offsets.items())
        return {number: offset for (name, number), offset in every if name == label}

    def partitions_of(self, slot: int) -> list[Partition]:
        return self._by_slot[slot]

    async def start(self) -> None:
        """Find the input partitions. Raises if the number of slots is not what it was."""
        await self._find_partitions()
        deadline = time.monotonic() + 30
        while True:
            try:
                await self._group.read(self._partitions)
                return await self._take_over()
            except OUTAGE as error:
                # A new cluster needs a moment to make its offsets topic.
                raise_if_denied(error)
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.1)

    async def run(self) -> None:
        while True:
            try:
                await self._tick()
                self.last_contact = time.monotonic()
            except OUTAGE as error:
                raise_if_denied(error)
                self.last_outage = time.monotonic()
                self.watermarks.interrupt()
                logs.warning("windows cannot close until Kafka answers", cause=repr(error))
            await asyncio.sleep(_TICK_SECONDS)

    async def _take_over(self) -> None:
        """Find out from earlier workers whether Kafka may just have been away."""
        policies = self._transport.partitions(self._topics.policies)
        have_worked = any((await self._transport.offsets(policies, "high")).values())
        contact = await self._group.read_contact(self._contact_place)
        # Workers that left no note, or whose note was lost, may have stopped at any time.
        if contact or have_worked:
            self.watermarks.take_over(contact or Contact())

    async def _tick(self) -> None:
        now, sources = now_ms(), dict(self.source_times)
        if now - self.watermarks.contact.time > _SILENCE_MS:
            self.watermarks.interrupt()
        shared = await self._group.read(self._partitions)
        own, topic_ids = self._own_offsets(), self._topic_ids
        await self._find_partitions()
        if self._topic_ids != topic_ids:
            # A topic was made again. The old one's ends will never be reached.
            contact, self.watermarks = self.watermarks.contact, Watermarks(self._topics)
            self.watermarks.take_over(contact)
            return
        self.ends = await self._transport.offsets(self._partitions, "high")
        # An offset past the end is in records that are gone, and says nothing of the new ones.
        read = {
            at: offset for at, offset in (shared | own).items() if offset <= self.ends.get(at, 0)
        }
        self.watermarks.observe(now, self.ends, read, sources)
        # Comparing with the group also mends offsets that expired, or were deleted or reset.
        if changed := {at: offset for at, offset in own.items() if shared.get(at) != offset}:
            await self._group.write(changed)
        if now - self._noted.time >= _NOTE_CONTACT_MS:
            await self._group.write_contact(self._contact_place, self.watermarks.contact)
            self._noted = self.watermarks.contact

    def _own_offsets(self) -> Offsets:
        """This worker's committed offsets, but for those in a topic that has since been deleted."""
        return {
            at: offsets[at]
            for slot, (offsets, ids) in self._committed.items()
            for at in self._by_slot[slot]
            if at in offsets and ids.get(at[0]) in (None, self._topic_ids[at[0]])
        }

    async def _find_partitions(self) -> None:
        await self._transport.refresh()
        topics = input_topics(self._topics)
        found = self._transport.partitions(*topics)
        self._topic_ids = {topic: self._transport.topic_id(topic) for topic in topics}
        if found != self._partitions:
            self._partitions = found
            slots = range(self._slots)
            self._by_slot = [[at for at in found if at[1] % self._slots == slot] for slot in slots]
