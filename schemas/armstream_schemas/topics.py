"""Topic names, and which slot a key belongs to."""

from collections.abc import Iterable
from typing import NamedTuple

from murmurhash2 import murmurhash2

_JAVA_SEED = 0x9747B28C


class Topics(NamedTuple):
    """The full name of each topic."""

    contexts: str
    rewards: str
    decisions: str
    outcomes: str
    dead_letters: str
    experiments: str
    relay: str
    updates: str
    slots: str
    state: str
    policies: str


def slot_of(key: bytes, slots: int) -> int:
    """The partition that Java's default partitioner gives this key."""
    hashed: int = murmurhash2(key, _JAVA_SEED)
    return (hashed & 0x7FFFFFFF) % slots


def slots_of(keys: Iterable[str], slots: int) -> list[int]:
    """`slot_of` for many keys, without the cost of a call for each."""
    return [(murmurhash2(key.encode(), _JAVA_SEED) & 0x7FFFFFFF) % slots for key in keys]
