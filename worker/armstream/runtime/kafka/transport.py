"""The transport, on a real cluster."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing

from armstream.formats.records import Write
from armstream.runtime.kafka.client import Lane
from armstream.runtime.kafka.cluster import REQUEST_TIMEOUT_MS, Cluster, connect
from armstream.runtime.kafka.fetcher import Fetcher
from armstream.runtime.kafka.producer import Producer
from armstream.runtime.transport import Partition
from armstream_schemas import Connection


class KafkaTransport:
    _producer: Producer

    def __init__(self, cluster: Cluster, fetcher: Fetcher, prefix: str, timeout_ms: int) -> None:
        self.cluster = cluster
        self.refresh = cluster.refresh
        self.partitions = cluster.partitions
        self.offsets = cluster.offsets
        self.fetch = fetcher.fetch
        self._prefix = prefix
        self._timeout_ms = timeout_ms

    def topic_id(self, topic: str) -> str | None:
        return self.cluster.client.topic_ids.get(topic)

    async def fence(self, slot: int) -> None:
        self._producer = Producer(self.cluster, f"{self._prefix}.slot-{slot}", self._timeout_ms)
        await self._producer.fence()

    async def commit(self, records: dict[Partition, list[Write]]) -> float:
        await self._producer.commit(records)
        return self.cluster.throttle_seconds(Lane.PRODUCE)


@asynccontextmanager
async def open_transport(
    connection: Connection, topics: Iterable[str], transaction_timeout_ms: int = REQUEST_TIMEOUT_MS
) -> AsyncIterator[KafkaTransport]:
    """Connect, to read and write those topics."""
    async with connect(connection, topics) as cluster:
        fetcher = Fetcher(cluster, connection.check_crcs, connection.topics)
        with closing(fetcher):
            yield KafkaTransport(cluster, fetcher, connection.prefix, transaction_timeout_ms)
