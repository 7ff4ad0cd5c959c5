"""A one-off look at the experiments and their committed snapshots, for commands."""

import asyncio

from armstream.formats.snapshots import Snapshot
from armstream.runtime.follower import Follower
from armstream.runtime.kafka.startup import need_topics, user_errors
from armstream.runtime.kafka.transport import open_transport
from armstream_schemas import Connection, Experiment

_SECONDS = 120


def read_state(connection: Connection) -> tuple[dict[str, Experiment], dict[str, Snapshot]]:
    """The experiments, and the snapshot of each that has one. Blocks; raises ArmstreamError."""
    return read_state_and_feeds(connection)[:2]


def read_state_and_feeds(
    connection: Connection,
) -> tuple[dict[str, Experiment], dict[str, Snapshot], dict[str, tuple[str, ...]]]:
    """Also the names of the sources of each experiment that has any."""
    with user_errors(connection):
        follower = asyncio.run(_read(connection))
    entries, of = follower.catalog.entries, follower.snapshots.of
    return (
        {name: entry.experiment for name, entry in entries.items()},
        {name: it for name, entry in entries.items() if (it := of(name, entry.terms.lineage))},
        {name: feeds for name in entries if (feeds := follower.catalog.sources_of(name))},
    )


async def _read(connection: Connection) -> Follower:
    tables = connection.topics.experiments, connection.topics.policies
    async with asyncio.timeout(_SECONDS), open_transport(connection, tables) as transport:
        need_topics(transport.cluster, tables)
        ends = await transport.offsets(transport.partitions(*tables), "stable")
        follower = Follower(connection.topics, transport)
        while not follower.has_reached(ends):
            await follower.read()
        return follower
