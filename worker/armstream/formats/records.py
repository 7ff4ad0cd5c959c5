"""Kafka records as the engine sees them, and the error that turns one into a dead letter."""

from msgspec import Struct

from armstream_schemas.events import DeadLetterReason

Write = tuple[bytes | None, bytes | None]
# The next offset to read, by topic and partition.
Offsets = dict[tuple[str, int], int]


class Record(Struct, array_like=True, gc=False):
    """A record and where it was first read. It keeps both when it is relayed."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class Batch(Struct):
    """What a slot has fetched since its last step."""

    contexts: list[Record] = []
    rewards: list[Record] = []
    relay: list[Record] = []
    updates: list[Record] = []

    def __len__(self) -> int:
        return len(self.contexts) + len(self.rewards) + len(self.relay) + len(self.updates)


class Refused(Exception):
    """A record cannot be used."""

    def __init__(self, reason: DeadLetterReason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
