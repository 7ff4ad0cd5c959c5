"""A one-off look at the experiments and their committed snapshots, for commands."""

import asyncio

from armstream.formats.snapshots import Snapshot
from armstream.runtime.follower import Follower
from armstream.runtime.kafka.cluster import connect
from armstream.runtime.kafka.startup import need_topics, user_errors
from armstream_schemas import Connection, Experiment

_SECONDS = 120


def read_state(connection: Connection) -> tuple[dict[str, Experiment], dict[str, Snapshot]]:
    """The experiments, and the snapshot of each that has one. Blocks; raises ArmstreamError."""
    with user_errors(connection):
        follower = asyncio.run(_read(connection))
    entries, latest = follower.catalog.entries, follower.snapshots.latest
    return (
        {name: entry.experiment for name, entry in entries.items()},
        {name: it for name, it in latest.items() if it.lineage == follower.catalog.lineage(name)},
    )


async def _read(connection: Connection) -> Follower:
    tables = connection.topics.experiments, connection.topics.policies
    async with asyncio.timeout(_SECONDS), connect(connection) as cluster:
        need_topics(cluster, tables)
        ends = await cluster.offsets(cluster.partitions(*tables), "stable")
        follower = Follower(connection, cluster)
        while not follower.has_reached(ends):
            await follower.read()
        return follower
