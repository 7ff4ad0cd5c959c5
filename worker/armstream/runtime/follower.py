"""Follow the two tables that every worker needs whole: `experiments` and `policies`."""

import asyncio

from armstream.decide.catalog import Catalog
from armstream.formats.records import Offsets
from armstream.formats.snapshots import Snapshots
from armstream.runtime.kafka.cluster import OUTAGE, Cluster, raise_if_denied
from armstream.runtime.kafka.fetcher import Fetcher, OutOfRange
from armstream.runtime.observe import logs
from armstream_schemas import Connection


class Follower:
    """`cluster` must be a connection of its own: a waiting fetch holds up other requests."""

    def __init__(self, connection: Connection, cluster: Cluster) -> None:
        self.catalog = Catalog()
        self.snapshots = Snapshots()
        self._topics = connection.topics
        self._cluster = cluster
        self._fetcher = Fetcher(cluster, connection.check_crcs)
        self._advanced = asyncio.Event()

    async def run(self) -> None:
        try:
            while True:
                await self.read()
        finally:
            self._fetcher.close()

    async def read(self) -> None:
        """Wait for records, and take them in."""
        positions = self._fetcher.positions
        try:
            tables = self._cluster.partitions(self._topics.experiments, self._topics.policies)
            if new := [at for at in tables if at not in positions]:
                positions |= await self._cluster.offsets(new, "start")
            fetched = await self._fetcher.fetch(seconds=5)
        except OutOfRange as error:
            del positions[error.partition]
            return
        except OUTAGE as error:
            raise_if_denied(error)
            self._cluster.client.force_metadata_update()
            await asyncio.sleep(0.25)
            return
        for (topic, _), records in fetched.items():
            for record in records:
                if topic == self._topics.policies:
                    self.snapshots.apply(record.key or b"", record.value)
                elif fault := self.catalog.apply(record.key, record.value):
                    logs.warning("experiment ignored", offset=record.offset, cause=fault)
        self._advanced.set()
        self._advanced.clear()

    def has_reached(self, ends: Offsets) -> bool:
        return all(self._fetcher.positions.get(at, 0) >= end for at, end in ends.items())

    async def reach(self, ends: Offsets) -> None:
        """Wait while `run` reads up to these offsets."""
        while not self.has_reached(ends):
            await self._advanced.wait()
