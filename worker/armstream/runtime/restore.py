"""Read back what a slot has stored. It is fenced first, so that nobody else adds to it."""

import asyncio
from collections.abc import Callable

from armstream.formats.records import Offsets
from armstream.runtime.feed import Feed
from armstream.runtime.follower import Follower
from armstream.runtime.observe import logs
from armstream.runtime.transport import Partition, Transport
from armstream_schemas import Topics

_RETRY_SECONDS = 0.5


async def read_back(
    slot: int,
    topics: Topics,
    transport: Transport,
    follower: Follower,
    advanced: Callable[[], None],
) -> dict[bytes, bytes]:
    """The live records of its `state`, once the follower has its snapshots and the experiments."""
    state, policies = (topics.state, slot), (topics.policies, slot)
    ends = await _settled_ends(transport, [state, policies])
    stored: dict[bytes, bytes] = {}
    feed = Feed(transport)
    await feed.open([state])
    while (position := feed.positions[state]) < ends[state]:
        await feed.fill(seconds=5)
        for record in feed.take_some():
            if record.value is None:
                stored.pop(record.key or b"", None)
            else:
                stored[record.key or b""] = record.value
        if feed.positions[state] > position:
            advanced()
    await follower.catch_up(topics.policies, also={policies: ends[policies]})
    await follower.catch_up(topics.experiments)
    return stored


async def _settled_ends(transport: Transport, partitions: list[Partition]) -> Offsets:
    """Where a fenced slot's partitions end. A transaction still open there is a broker's fault."""
    ends = await transport.offsets(partitions, "high")
    for at in partitions:
        while (await transport.offsets([at], "stable"))[at] < ends[at]:
            logs.warning("slot waits for a hanging transaction", topic=at[0], partition=at[1])
            await asyncio.sleep(_RETRY_SECONDS)
    return ends
