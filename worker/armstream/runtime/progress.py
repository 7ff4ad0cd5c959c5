"""Share how far this worker's slots have read, and work out the watermark from everyone's."""

import asyncio
import time

from armstream.engine.join.watermark import Watermarks
from armstream.formats.records import Offsets
from armstream.runtime.clock import now_ms
from armstream.runtime.inputs import input_topics
from armstream.runtime.kafka.cluster import OUTAGE, Cluster, Partition, raise_if_denied
from armstream.runtime.kafka.groups import ProgressGroup
from armstream.runtime.observe import logs
from armstream.runtime.settings import WorkerSettings

_TICK_SECONDS = 0.4


class Progress:
    """Runners keep `committed` current: for each slot, the offsets in its last transaction."""

    def __init__(self, settings: WorkerSettings, cluster: Cluster, slots: int) -> None:
        self.committed: dict[int, Offsets] = {}
        self.watermarks = Watermarks(settings.topics)
        self.ends: Offsets = {}
        self.started = now_ms()
        self.last_contact = self.last_outage = time.monotonic()
        self._topics = input_topics(settings.topics)
        self._cluster = cluster
        self._group = ProgressGroup(cluster, settings.prefix, slots)
        self._slots = slots
        self._partitions: list[Partition] = []
        self._by_slot: list[list[Partition]] = []

    def partitions_of(self, slot: int) -> list[Partition]:
        return self._by_slot[slot]

    async def start(self) -> None:
        """Find the input partitions. Raises if the number of slots is not what it was."""
        await self._find_partitions()
        deadline = time.monotonic() + 30
        while True:
            try:
                await self._group.read(self._partitions)
                return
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
                logs.warning("windows cannot close until Kafka answers", cause=repr(error))
            await asyncio.sleep(_TICK_SECONDS)

    async def _tick(self) -> None:
        now = now_ms()
        shared = await self._group.read(self._partitions)
        own = {at: offset for slot in self.committed.values() for at, offset in slot.items()}
        own = {at: own[at] for at in self._partitions if at in own}
        await self._find_partitions()
        self.ends = await self._cluster.offsets(self._partitions, "high")
        self.watermarks.observe(now, self.ends, shared | own)
        # Comparing with the group also mends offsets that expired, or were deleted or reset.
        if changed := {at: offset for at, offset in own.items() if shared.get(at) != offset}:
            await self._group.write(changed)

    async def _find_partitions(self) -> None:
        await self._cluster.refresh()
        found = self._cluster.partitions(*self._topics)
        if found != self._partitions:
            self._partitions = found
            slots = range(self._slots)
            self._by_slot = [[at for at in found if at[1] % self._slots == slot] for slot in slots]
