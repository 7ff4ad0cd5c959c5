"""Follow topics, from their present end or from given offsets."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import OffsetSpec

from armstream.connect.kafka_clients import (
    REQUEST_TIMEOUT_MS,
    explained,
    open_consumer,
    partitions_of,
)
from armstream_schemas import Connection

Offsets = Mapping[TopicPartition, int]

_NEW_PARTITIONS_MS = 5_000


@dataclass
class Ends:
    """Where some topics' committed records ended at a moment, by `time.monotonic`."""

    asked_at: float
    offsets: Offsets
    # Brokers before Kafka 2.8 give topics no ids.
    topic_ids: dict[str, Any]

    @classmethod
    def of(cls, admin: KafkaAdminClient, topics: list[str]) -> "Ends":
        """Ask the cluster. Raises kafka-python's errors."""
        asked_at, topic_ids, latest = time.monotonic(), {}, {}
        for topic in admin.describe_topics(topics):
            if topic["error_code"]:
                raise errors.for_code(topic["error_code"])(topic["name"])
            topic_ids[topic["name"]] = topic.get("topic_id")
            for number in range(len(topic["partitions"])):
                latest[TopicPartition(topic["name"], number)] = OffsetSpec.LATEST
        ends = admin.list_partition_offsets(latest, "read_committed")
        return cls(asked_at, {partition: end.offset for partition, end in ends.items()}, topic_ids)

    def are_remade_since(self, earlier: "Ends") -> bool:
        """Whether one of the topics was deleted and made again in between."""
        if all(self.topic_ids.values()) and all(earlier.topic_ids.values()):
            return self.topic_ids != earlier.topic_ids
        return any(self.offsets.get(at, 0) < end for at, end in earlier.offsets.items())


class Tail:
    """Sees every record that is committed after its constructor returns. For one thread.

    With `starts` it begins at those offsets instead, and at the beginning of other partitions.
    """

    def __init__(self, connection: Connection, *topics: str, starts: Offsets | None = None) -> None:
        self._connection = connection
        self._partitions = partitions_of(connection, *topics)
        self._consumer = open_consumer(
            connection, metadata_max_age_ms=_NEW_PARTITIONS_MS, max_poll_records=2_000
        )
        try:
            with explained(connection):
                partitions = self._assign()
                if starts is None:
                    starts = self._consumer.end_offsets(partitions, REQUEST_TIMEOUT_MS)
                for partition in starts.keys() & partitions:
                    self._consumer.seek(partition, starts[partition])
        except BaseException:
            self.close()
            raise

    def poll(self, timeout: float) -> list[Any]:
        """Return kafka-python's records as soon as there are any, or none after `timeout` s."""
        with explained(self._connection):
            self._notice_new_partitions()
            polled = self._consumer.poll(timeout_ms=timeout * 1000)
        return [record for records in polled.values() for record in records]

    def positions(self) -> Offsets:
        """The next offset to read in each partition, where it is known yet."""
        with explained(self._connection):
            found = {at: self._consumer.position(at, 0) for at in self._consumer.assignment()}
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def close(self) -> None:
        self._consumer.close()

    def _assign(self) -> list[TopicPartition]:
        partitions = list(chain.from_iterable(self._partitions.values()))
        self._consumer.assign(partitions)
        return partitions

    def _notice_new_partitions(self) -> None:
        """A partition that was added is read from its start; the others keep their positions.

        A topic that was made again may also have fewer.
        """
        for topic, known in self._partitions.items():
            count = len(self._consumer.partitions_for_topic(topic))
            if count and count != len(known):
                known[:] = [TopicPartition(topic, number) for number in range(count)]
                self._assign()
