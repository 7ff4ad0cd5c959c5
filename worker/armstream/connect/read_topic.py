"""Read what a topic holds now, and then stop. To go on following one, see `tail`."""

import heapq
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from operator import attrgetter
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from armstream.connect.kafka_clients import (
    REQUEST_TIMEOUT_MS,
    explained,
    open_consumer,
    partitions_of,
)
from armstream.connect.tail import Offsets
from armstream_schemas import ArmstreamError, Connection

# Longer than a dead worker's open transaction can hold a reader back.
_PATIENCE_SECONDS = 120
_recency = attrgetter("timestamp", "offset")


@contextmanager
def reading(connection: Connection) -> Iterator[KafkaConsumer]:
    with explained(connection), closing(open_consumer(connection, max_poll_records=5_000)) as it:
        yield it


def offsets_since(
    consumer: KafkaConsumer, partitions: Sequence[TopicPartition], since: int
) -> Offsets:
    """Where each partition's records from this time on begin."""
    ends = consumer.end_offsets(partitions)
    found = consumer.offsets_for_times(dict.fromkeys(partitions, max(since, 0)))
    return {it: found[it].offset if found.get(it) else ends[it] for it in partitions}


def records(consumer: KafkaConsumer, starts: Offsets, ends: Offsets) -> Iterator[Any]:
    """kafka-python's records between the offsets, a partition at a time."""
    for partition, start in starts.items():
        if start < ends[partition]:
            consumer.assign([partition])
            consumer.seek(partition, start)
            yield from _up_to(consumer, partition, ends[partition])


def _up_to(consumer: KafkaConsumer, partition: TopicPartition, end: int) -> Iterator[Any]:
    reached, since = -1, 0.0
    while (position := consumer.position(partition, REQUEST_TIMEOUT_MS) or 0) < end:
        if position > reached:
            reached, since = position, time.monotonic()
        elif time.monotonic() > since + _PATIENCE_SECONDS:
            raise ArmstreamError(f"timed out reading {partition.topic} at offset {position}")
        polled = consumer.poll(timeout_ms=100).get(partition, ())
        yield from (record for record in polled if record.offset < end)


def read_until(consumer: KafkaConsumer, ends: Offsets, connection: Connection) -> Iterator[Any]:
    """For short reads: all of a consumer's partitions at once, at least up to these offsets."""
    deadline = time.monotonic() + 4 * REQUEST_TIMEOUT_MS / 1000
    while any((consumer.position(it, REQUEST_TIMEOUT_MS) or 0) < end for it, end in ends.items()):
        if time.monotonic() > deadline:
            topic = next(iter(ends)).topic
            raise ArmstreamError(f"timed out reading {topic} from {connection.brokers}")
        for polled in consumer.poll(timeout_ms=100).values():
            yield from polled


def last_records(connection: Connection, topic: str, count: int) -> list[Any]:
    """The topic's latest committed records, as kafka-python's, oldest first."""
    partitions = partitions_of(connection, topic)[topic]
    with reading(connection) as consumer:
        consumer.assign(partitions)
        starts, ends = consumer.beginning_offsets(partitions), consumer.end_offsets(partitions)
        for it in partitions:
            # Transactions' markers, and aborted records, have offsets too.
            consumer.seek(it, max(starts[it], ends[it] - 10 * count))
        latest = heapq.nlargest(count, read_until(consumer, ends, connection), key=_recency)
    return latest[::-1]
