"""Read and write the `experiments` topic, which holds the experiments and the sources."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from armstream_producers.kafka_clients import (
    REQUEST_TIMEOUT_MS,
    explained,
    open_consumer,
    open_producer,
    partitions_of,
)
from armstream_schemas import ArmstreamError, Connection


def read_records(connection: Connection) -> Iterator[Any]:
    """kafka-python's records, oldest first."""
    topic = connection.topics.experiments
    partitions = partitions_of(connection, topic)[topic]
    with explained(connection), closing(open_consumer(connection)) as consumer:
        consumer.assign(partitions)
        yield from read_until(consumer, consumer.end_offsets(partitions), connection)


def read_until(consumer: Any, ends: dict[Any, int], connection: Connection) -> Iterator[Any]:
    """The records of a consumer's partitions, at least up to these offsets."""
    deadline = time.monotonic() + 4 * REQUEST_TIMEOUT_MS / 1000
    while any((consumer.position(it, REQUEST_TIMEOUT_MS) or 0) < end for it, end in ends.items()):
        if time.monotonic() > deadline:
            topic = next(iter(ends)).topic
            raise ArmstreamError(f"timed out reading {topic} from {connection.brokers}")
        for records in consumer.poll(timeout_ms=100).values():
            yield from records


def publish(connection: Connection, records: list[dict[str, Any]]) -> None:
    """Each record is given as the arguments of kafka-python's `send`."""
    with explained(connection):
        producer = open_producer(connection)
        try:
            for sent in [producer.send(connection.topics.experiments, **it) for it in records]:
                sent.get(timeout=REQUEST_TIMEOUT_MS / 1000)
        finally:
            producer.close(timeout=1)
