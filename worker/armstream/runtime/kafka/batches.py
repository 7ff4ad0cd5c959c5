"""Turn the record batches of a fetch into runs of committed records."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from aiokafka import errors
from aiokafka.record.memory_records import MemoryRecords
from crc32c import crc32c

from armstream.formats.records import Record
from armstream.runtime.kafka.compressed import (
    FORMAT_AT,
    KEPT_HEADERS,
    expand_whole,
    is_compressed,
    stream_records,
)
from armstream.runtime.transport import Partition, Run

_RUN_BYTES = 256 * 1024
# A batch begins with its first offset, and the length of the rest.
_FRAME = struct.Struct(">qi")
# Its checksum covers all that follows the checksum.
_CHECKED_FROM = 21
_ABORT_KEY = bytes(4)


def committed_runs(
    at: Partition,
    start: int,
    data: bytes,
    aborted: Iterable[tuple[int, int]],
    check_crcs: bool,
    *,
    with_headers: bool = False,
) -> Iterator[Run]:
    """Check the batches now, and expand them later. `aborted` has (producer, first offset).

    Headers are passed over unless `with_headers` asks for the KEPT_HEADERS.
    """
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting: set[int] = set()
    committed: list[tuple[Any, memoryview]] = []
    batches, view, place, end = MemoryRecords(data), memoryview(data), 0, start
    while batches.has_next():
        batch, size = batches.next_batch(), _FRAME.size + _FRAME.unpack_from(data, place)[1]
        raw = view[place : place + size]
        if check_crcs and not _is_intact(batch, raw):
            raise errors.CorruptRecordException(f"at offset {end}")
        end = max(end, batch.next_offset)
        while upcoming and upcoming[-1][1] < end:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            if aborting and any(marker.key == _ABORT_KEY for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            committed.append((batch, raw))
        place += size
    return _runs(at, start, committed, end, with_headers) if end > start else iter(())


def _is_intact(batch: Any, raw: memoryview) -> bool:
    """`crc32c` is five times as quick as aiokafka, which is left the formats before Kafka 0.11."""
    is_current = raw[FORMAT_AT] >= 2
    return bool(crc32c(raw[_CHECKED_FROM:]) == batch.crc if is_current else batch.validate_crc())


def _runs(
    at: Partition, start: int, batches: list[tuple[Any, memoryview]], end: int, with_headers: bool
) -> Iterator[Run]:
    records: list[Record] = []
    size = 0
    for batch, raw in batches:
        for more, more_size in _read(at, batch, raw, with_headers):
            records += more
            size += more_size
            if size >= _RUN_BYTES and records:
                yield _from(start, Run(records, records[-1].offset + 1, size))
                records, size = [], 0
    yield _from(start, Run(records, end, size))


def _read(
    at: Partition, batch: Any, raw: memoryview, with_headers: bool
) -> Iterable[tuple[list[Record], int]]:
    """A batch's records and their size, in pieces. aiokafka's reader is the quicker of the two."""
    topic, number = at
    size = len(raw)
    if is_compressed(raw):
        if (plain := expand_whole(raw)) is None:
            return stream_records(at, raw, with_headers=with_headers)
        batch, size = MemoryRecords(plain).next_batch(), len(plain)
    try:
        read = list(batch) if with_headers else batch
        records = [
            Record(topic, number, row.offset, row.timestamp, row.key, row.value) for row in read
        ]
    except UnicodeDecodeError:  # aiokafka reads the keys of headers as text.
        return stream_records(at, raw, with_headers=with_headers)
    if with_headers:
        for record, row in zip(records, read, strict=True):
            record.headers = [pair for pair in dict(row.headers).items() if pair[0] in KEPT_HEADERS]
    return [(records, size)]


def _from(start: int, run: Run) -> Run:
    """A broker sends the whole batch that an offset is in."""
    if run.records and run.records[0].offset < start:
        return Run([it for it in run.records if it.offset >= start], max(run.end, start), run.size)
    return run
