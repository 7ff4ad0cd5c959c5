"""Write a step's records to their partitions, in one Kafka transaction."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from armstream.engine.outbox import Outbox
from armstream.formats.records import Write
from armstream.runtime.kafka.cluster import Cluster, Partition, connect
from armstream.runtime.kafka.producer import Producer
from armstream.runtime.settings import WorkerSettings
from armstream_schemas import Topics, slot_of

_LEAST_TRANSACTION_MS = 10_000


class Writer:
    def __init__(self, producer: Producer, cluster: Cluster, topics: Topics) -> None:
        self._producer = producer
        self._cluster = cluster
        self._topics = topics

    async def commit(self, out: Outbox) -> bool:
        """Return False if there was nothing to write. After an error, the effect is unknown."""
        if records := self._by_partition(out):
            await self._producer.commit(records)
        return bool(records)

    def _by_partition(self, out: Outbox) -> dict[Partition, list[Write]]:
        topics = self._topics
        records: defaultdict[Partition, list[Write]] = defaultdict(list)
        for topic, writes in (topics.decisions, out.decisions), (topics.outcomes, out.outcomes):
            count = len(self._cluster.partitions(topic))
            if out.slots % count == 0:
                records[topic, out.slot % count] = writes
                continue
            for write in writes:
                records[topic, slot_of(write[0] or b"", count)].append(write)
        count = len(self._cluster.partitions(topics.dead_letters))
        records[topics.dead_letters, out.slot % count] = out.dead_letters
        records[topics.state, out.slot] = out.state
        records[topics.policies, out.slot] = out.policies
        for topic, by_slot in (topics.relay, out.relayed()), (topics.updates, out.updates()):
            records |= {(topic, slot): writes for slot, writes in by_slot.items()}
        return {at: writes for at, writes in records.items() if writes}


@asynccontextmanager
async def fence(settings: WorkerSettings, slot: int) -> AsyncIterator[Writer]:
    """Take over a slot's transactional id. That aborts and shuts out its previous owner."""
    topics = settings.topics
    public = topics.decisions, topics.outcomes, topics.dead_letters
    internal = topics.state, topics.policies, topics.relay, topics.updates
    # A dead worker's open transaction blocks readers until it is fenced or times out.
    timeout_ms = max(settings.group_timeout_ms, _LEAST_TRANSACTION_MS)
    async with connect(settings, [*public, *internal]) as cluster:
        producer = Producer(cluster, f"{settings.prefix}.slot-{slot}", timeout_ms)
        await producer.fence()
        yield Writer(producer, cluster, topics)
