"""Rewards by unit: what an id's shard and a unit's shard tell each other, and keep in `state`."""

from msgspec import Struct

from armstream.formats.chunks import Terms
from armstream.formats.records import Record
from armstream.formats.state import StoredReward


class Sightings(Struct, array_like=True, gc=False):
    """Those decisions of one chunk whose units are one shard's, sorted by unit and then by time."""

    experiment: str
    terms: Terms
    # Where the chunk is, and its `time`, `spread` and `closes`.
    shard: int
    chunk: str
    time: int
    spread: int
    closes: int
    units: list[str]
    # For each unit, two little-endian uint16: the row in the chunk, and the decision's `earlier`.
    places: bytes


class Notice(Struct, array_like=True, gc=False):
    """An event that joined a sighted decision by its id. It may say that nobody saw it."""

    shard: int
    chunk: str
    row: int
    event: StoredReward


class UnitRewards(Struct, array_like=True, gc=False):
    """Rewards that wait until all decisions up to their time, and the grace, have been sighted."""

    experiment: str
    # When each is due, the earliest first.
    due: list[int]
    rewards: list[StoredReward]
    records: list[Record]


class Credits(Struct, array_like=True, gc=False):
    """Rewards, each with the chunk and the row of the decision that it goes to."""

    experiment: str
    chunks: list[str]
    rows: list[int]
    rewards: list[StoredReward]
    records: list[Record]


class RewardIds(Struct, array_like=True, gc=False):
    """Units' reward ids that have been counted. They are remembered `until` that time."""

    experiment: str
    until: int
    keys: list[str]


class Awaited(Struct, array_like=True, gc=False):
    """How many units' shards may still credit a reward to the chunk with the same key."""

    shards: int
