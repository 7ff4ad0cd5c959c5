"""Follow topics, from their present end or from given offsets."""

from collections.abc import Callable
from typing import Any

from kafka import TopicPartition

from armstream.connect.admin_client import partitions_of
from armstream.connect.kafka_clients import (
    REQUEST_TIMEOUT_MS,
    Offsets,
    explained,
    open_consumer,
)
from armstream.connect.network import keep_batches_whole
from armstream_schemas import Connection

_NEW_PARTITIONS_MS = 5_000


class Tail:
    """Sees every record that is committed after its constructor returns. For one thread.

    With `starts` it begins at those offsets instead, and at the beginning of other partitions.
    `is_wanted` is given each partition and how many its topic has, and says whether to read it.
    For the topic `in_batches`, each record stands for a batch, which `batch_columns` can read.
    """

    def __init__(
        self,
        connection: Connection,
        *topics: str,
        starts: Offsets | None = None,
        is_wanted: Callable[[TopicPartition, int], bool] = lambda *_: True,
        in_batches: str | None = None,
    ) -> None:
        self._connection = connection
        self._is_wanted = is_wanted
        self._partitions = partitions_of(connection, *topics)
        self._consumer = open_consumer(
            connection, metadata_max_age_ms=_NEW_PARTITIONS_MS, max_poll_records=2_000
        )
        try:
            if in_batches:
                keep_batches_whole(self._consumer, in_batches)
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
        counts = {at: len(known) for known in self._partitions.values() for at in known}
        partitions = [at for at in counts if self._is_wanted(at, counts[at])]
        self.unwanted = counts.keys() - partitions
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
