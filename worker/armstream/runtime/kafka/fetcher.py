"""Read committed records from chosen partitions, on demand.

aiokafka's consumer is not used. It fails on the empty transaction markers that compaction leaves
behind, fetches ahead of demand, and builds a large object for each record.
"""

import asyncio
from collections.abc import Container, Iterable
from typing import Any

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from armstream.formats.records import Offsets, Record
from armstream.runtime.kafka.cluster import OUTAGE, Cluster, Partition, by_topic, check

_LONG_POLL_MS = 1_000
_PARTITION_BYTES = 1024 * 1024
_FETCH_BYTES = 8 * 1024 * 1024
_RETRY_SECONDS = 0.25
_READ_COMMITTED = 1
_ABORT_KEY = bytes(4)


class OutOfRange(Exception):
    """A partition no longer has, or never had, the offset that was to be read."""

    def __init__(self, partition: Partition) -> None:
        self.partition = partition


class Fetcher:
    """`positions` are the next offsets to read, and may be changed between fetches."""

    def __init__(self, cluster: Cluster, check_crcs: bool) -> None:
        self.positions: Offsets = {}
        self.stable_ends: Offsets = {}
        self._cluster = cluster
        self._check_crcs = check_crcs
        self._asking: dict[int, asyncio.Task[tuple[Offsets, Any]]] = {}

    async def fetch(
        self, seconds: float, skip: Container[str] = ()
    ) -> dict[Partition, list[Record]]:
        """Wait until a broker answers, `seconds` at most, and leave the topics `skip` unread.

        Outages are waited out. Raises OutOfRange, with no position changed.
        """
        wanted = {at: offset for at, offset in self.positions.items() if at[0] not in skip}
        for leader, offsets in self._cluster.by_leader(wanted).items():
            if leader not in self._asking:
                self._asking[leader] = asyncio.create_task(self._ask(leader, offsets))
        await asyncio.wait(self._asking.values(), timeout=seconds, return_when="FIRST_COMPLETED")
        fetched: dict[Partition, list[Record]] = {}
        moved: Offsets = {}
        for leader in [leader for leader, task in self._asking.items() if task.done()]:
            asked, topics = self._asking.pop(leader).result()
            for topic, answers in topics:
                for number, code, _, stable_end, *rest in answers:
                    at = topic, number
                    if asked[at] != wanted.get(at) or not self._is_usable(code, at):
                        continue
                    self.stable_ends[at] = stable_end
                    if data := rest[-1]:
                        aborted = next((it for it in rest if isinstance(it, list)), [])
                        fetched[at], moved[at] = self._unpack(at, asked[at], data, aborted)
        self.positions |= moved
        return fetched

    def close(self) -> None:
        for task in self._asking.values():
            task.cancel()

    async def _ask(self, leader: int, offsets: Offsets) -> tuple[Offsets, Any]:
        wanted = by_topic({at: (offset, _PARTITION_BYTES) for at, offset in offsets.items()})
        request = FetchRequest(_LONG_POLL_MS, 1, _FETCH_BYTES, _READ_COMMITTED, wanted)
        try:
            topics = (
                (await self._cluster.client.send(leader, request)).topics if leader >= 0 else []
            )
        except OUTAGE:
            topics = []
        if not topics or any(answer[1] for _, answers in topics for answer in answers):
            self._cluster.client.force_metadata_update()
            await asyncio.sleep(_RETRY_SECONDS)
        return offsets, topics

    def _is_usable(self, code: int, at: Partition) -> bool:
        if code == errors.OffsetOutOfRangeError.errno:
            raise OutOfRange(at)
        if code == errors.TopicAuthorizationFailedError.errno:
            check(code, at[0])
        return not code

    def _unpack(
        self, at: Partition, start: int, data: bytes, aborted: Iterable[tuple[int, int]]
    ) -> tuple[list[Record], int]:
        """The committed records from `start` on, and the offset after the last whole batch."""
        topic, number = at
        upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
        aborting: set[int] = set()
        records: list[Record] = []
        batches, end = MemoryRecords(data), start
        while batches.has_next():
            batch = batches.next_batch()
            if self._check_crcs and not batch.validate_crc():
                raise errors.CorruptRecordException(f"{topic} partition {number}, offset {end}")
            end = batch.next_offset
            while upcoming and upcoming[-1][1] < end:
                aborting.add(upcoming.pop()[0])
            if batch.is_control_batch:
                if aborting and any(marker.key == _ABORT_KEY for marker in batch):
                    aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborting):
                records += [
                    Record(topic, number, it.offset, it.timestamp, it.key, it.value) for it in batch
                ]
        if records and records[0].offset < start:
            records = [record for record in records if record.offset >= start]
        return records, max(end, start)
