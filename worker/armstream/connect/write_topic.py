"""Write a few records from a command, and wait until Kafka has them."""

from collections.abc import Iterable, Mapping
from typing import Any

from kafka import KafkaProducer, TopicPartition

from armstream.connect.kafka_clients import REQUEST_TIMEOUT_MS, explained, open_producer
from armstream_schemas import Connection


class Writer:
    """Writes to one topic. It connects when it first has something to write."""

    def __init__(self, connection: Connection, topic: str) -> None:
        self._connection = connection
        self._topic = topic
        self._producer: KafkaProducer | None = None

    def write(self, records: Iterable[Mapping[str, Any]]) -> list[tuple[TopicPartition, int]]:
        """Return each record's partition and offset. Raises ArmstreamError.

        A record may have a key, a value, headers and a partition's number.
        """
        producer = self._producer = self._producer or open_producer(self._connection)
        with explained(self._connection):
            futures = [producer.send(self._topic, **record) for record in records]
            written = [future.get(timeout=REQUEST_TIMEOUT_MS / 1000) for future in futures]
        return [(record.topic_partition, record.offset) for record in written]

    def close(self) -> None:
        if self._producer:
            self._producer.close(timeout=1)
