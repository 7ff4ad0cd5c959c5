"""A one-off look at the experiments and their committed snapshots, for commands."""

import asyncio

from armstream.decide.replica import Replica, State
from armstream.runtime.follower import Follower
from armstream.runtime.kafka.startup import need_topics, user_errors
from armstream.runtime.kafka.transport import open_transport
from armstream_schemas import Connection

_SECONDS = 120


def read_state(connection: Connection) -> State:
    """The experiments, and the snapshot of each that has one. Blocks; raises ArmstreamError."""
    return read_replica(connection).state()


def read_replica(connection: Connection) -> Replica:
    """A replica of all that is committed now. Blocks; raises ArmstreamError."""
    with user_errors(connection):
        return asyncio.run(_read(connection)).replica


async def _read(connection: Connection) -> Follower:
    tables = connection.topics.experiments, connection.topics.policies
    async with asyncio.timeout(_SECONDS), open_transport(connection, tables) as transport:
        need_topics(transport.cluster, tables)
        ends = await transport.offsets(transport.partitions(*tables), "stable")
        follower = Follower(connection.topics, transport)
        while not follower.has_reached(ends):
            await follower.read()
        return follower
