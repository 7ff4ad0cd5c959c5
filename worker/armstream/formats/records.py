"""Kafka records as the engine sees them, and the error that turns one into a dead letter."""

from msgspec import Struct

from armstream_schemas.events import DeadLetterReason

Write = tuple[bytes | None, bytes | None]
Headers = list[tuple[str, bytes | None]]
# Confluent's serializers may name the schema of a record's value in this header.
SCHEMA_HEADER = "__value_schema_id"
# The next offset to read, by topic and partition.
Offsets = dict[tuple[str, int], int]


class Record(Struct, array_like=True, omit_defaults=True, gc=False):
    """A record and where it was first read. It keeps both when it is relayed.

    With a `source`, the value is the event that was mapped from a foreign record, as our own JSON.
    """

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    source: str = ""
    # Only a record of `experiments` or of a source has any, and only those that are read.
    headers: Headers | None = None


class Refused(Exception):
    """A record cannot be used."""

    def __init__(self, reason: DeadLetterReason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class Sourced(Struct):
    """What became of some records of a source, for one of its experiments."""

    source: str
    experiment: str
    contexts: list[Record] = []
    rewards: list[Record] = []
    filtered: int = 0
    refused: list[tuple[Record, Refused]] = []

    def __len__(self) -> int:
        return len(self.contexts) + len(self.rewards) + self.filtered + len(self.refused)


class Batch(Struct):
    """What a slot has fetched since its last step."""

    contexts: list[Record] = []
    rewards: list[Record] = []
    relay: list[Record] = []
    updates: list[Record] = []
    sourced: list[Sourced] = []

    @property
    def context_count(self) -> int:
        return len(self.contexts) + sum(len(sourced.contexts) for sourced in self.sourced)

    def __len__(self) -> int:
        own = len(self.contexts) + len(self.rewards) + len(self.relay) + len(self.updates)
        return own + sum(map(len, self.sourced))
