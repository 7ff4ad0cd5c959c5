"""Read what a topic holds now, and then stop. To go on following one, see `tail`."""

import heapq
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from operator import attrgetter
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from armstream.connect.admin_client import partitions_of
from armstream.connect.kafka_clients import REQUEST_TIMEOUT_MS, Offsets, explained, open_consumer
from armstream_schemas import ArmstreamError, Connection

# Longer than a dead worker's open transaction can hold a reader back.
_PATIENCE_SECONDS = 120
_recency = attrgetter("timestamp", "offset")


class Reader:
    """Reads committed records, as kafka-python's. It is made by `reading`."""

    def __init__(self, consumer: KafkaConsumer) -> None:
        self._consumer = consumer

    def starts(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(self._consumer.beginning_offsets(list(partitions)))

    def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(self._consumer.end_offsets(list(partitions)))

    def offsets_since(self, partitions: Collection[TopicPartition], since: int) -> Offsets:
        """Where each partition's records from this time on begin."""
        ends = self.ends(partitions)
        found = self._consumer.offsets_for_times(dict.fromkeys(partitions, max(since, 0)))
        return {at: found[at].offset if found.get(at) else ends[at] for at in partitions}

    def records(self, starts: Offsets, ends: Offsets) -> Iterator[Any]:
        """The records between the offsets, a partition at a time."""
        for partition, start in starts.items():
            if start < (end := ends[partition]):
                self.start_at({partition: start})
                yield from (read for read in self.read_until({partition: end}) if read.offset < end)

    def start_at(self, starts: Offsets) -> None:
        """Choose the partitions that `poll` and `read_until` read, and from where."""
        self._consumer.assign(list(starts))
        for partition, start in starts.items():
            self._consumer.seek(partition, start)

    def poll(self) -> Iterator[Any]:
        """The records that come within a moment."""
        return chain.from_iterable(self._consumer.poll(timeout_ms=100).values())

    def read_until(self, ends: Offsets) -> Iterator[Any]:
        """Read on in all the chosen partitions at once, at least up to these offsets."""
        reached, since = None, 0.0
        while behind := self._positions_before(ends):
            if behind != reached:
                reached, since = behind, time.monotonic()
            elif time.monotonic() > since + _PATIENCE_SECONDS:
                partition, offset = behind.popitem()
                raise ArmstreamError(f"timed out reading {partition.topic} at offset {offset}")
            yield from self.poll()

    def _positions_before(self, ends: Offsets) -> dict[TopicPartition, int]:
        positions = {at: self._consumer.position(at, REQUEST_TIMEOUT_MS) or 0 for at in ends}
        return {at: position for at, position in positions.items() if position < ends[at]}


@contextmanager
def reading(connection: Connection, **options: Any) -> Iterator[Reader]:
    """A reader whose errors become ArmstreamError. The options are kafka-python's."""
    consumer = open_consumer(connection, max_poll_records=5_000, **options)
    with explained(connection), closing(consumer):
        yield Reader(consumer)


def last_records(connection: Connection, topic: str, count: int) -> list[Any]:
    """The topic's latest committed records, oldest first."""
    partitions = partitions_of(connection, topic)[topic]
    with reading(connection) as reader:
        starts, ends = reader.starts(partitions), reader.ends(partitions)
        # Transactions' markers, and aborted records, have offsets too.
        reader.start_at({at: max(starts[at], ends[at] - 10 * count) for at in partitions})
        latest = heapq.nlargest(count, reader.read_until(ends), key=_recency)
    return latest[::-1]
