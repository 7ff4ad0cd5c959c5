"""Read and write the `experiments` topic, which holds the experiments and the sources."""

from collections.abc import Iterator
from typing import Any

from armstream.connect.kafka_clients import (
    REQUEST_TIMEOUT_MS,
    explained,
    open_producer,
    partitions_of,
)
from armstream.connect.read_topic import read_until, reading
from armstream_schemas import Connection


def read_records(connection: Connection) -> Iterator[Any]:
    """kafka-python's records, oldest first."""
    topic = connection.topics.experiments
    partitions = partitions_of(connection, topic)[topic]
    with reading(connection) as consumer:
        consumer.assign(partitions)
        yield from read_until(consumer, consumer.end_offsets(partitions), connection)


def publish(connection: Connection, records: list[dict[str, Any]]) -> None:
    """Each record is given as the arguments of kafka-python's `send`."""
    with explained(connection):
        producer = open_producer(connection)
        try:
            for sent in [producer.send(connection.topics.experiments, **it) for it in records]:
                sent.get(timeout=REQUEST_TIMEOUT_MS / 1000)
        finally:
            producer.close(timeout=1)
