"""Rewards by unit: what an id's shard and a unit's shard tell each other, and keep in `state`."""

from zlib import crc32

from msgspec import Struct

from armstream.formats.chunks import Terms
from armstream.formats.records import Record
from armstream.formats.state import StoredReward

_HASH_BYTES = 4


class Candidates(Struct, array_like=True, omit_defaults=True, gc=False):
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
    # For each unit, `terms.positions` hashes of its ranking's arms, filled up with zeros. It is
    # empty if there are no rankings, and in the records of release 0.2.0.
    arm_hashes: bytes = b""

    def may_rank(self, index: int, arm: str | None) -> bool:
        """False if the decision at this index of `units` is a ranking that lacks the arm."""
        if not (arm and self.arm_hashes):
            return True
        width, wanted = _HASH_BYTES * self.terms.positions, hash_arms([arm], 1)
        starts = range(index * width, (index + 1) * width, _HASH_BYTES)
        return any(self.arm_hashes.startswith(wanted, start) for start in starts)


def hash_arms(arms: list[str], positions: int) -> bytes:
    """One ranking's part of `arm_hashes`. The names would take many times as much memory."""
    hashes = b"".join([crc32(arm.encode()).to_bytes(_HASH_BYTES) for arm in arms])
    return hashes.ljust(_HASH_BYTES * positions, b"\0")


class Notice(Struct, array_like=True, gc=False):
    """An event that joined a candidate by its id. It may say that nobody saw it."""

    shard: int
    chunk: str
    row: int
    event: StoredReward


class UnitRewards(Struct, array_like=True, gc=False):
    """Rewards that wait until all decisions up to their time, and the grace, are known."""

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
