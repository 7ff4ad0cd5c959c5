"""All that a slot asks of Kafka. `kafka/transport.py` does it on a real cluster."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Protocol

from armstream.formats.records import Offsets, Record, Write

Partition = tuple[str, int]
# A partition's first offset, the end of what is committed in it, or its high watermark.
End = Literal["start", "stable", "high"]


class Run(NamedTuple):
    """Committed records that follow one another in a partition, few enough to hold at once."""

    records: list[Record]
    # The offset to go on from, which is past any markers and aborted records.
    end: int
    # The bytes that were expanded to get them.
    size: int


class Fetched(NamedTuple):
    """A partition's answer. Its runs are expanded only as they are asked for."""

    runs: Iterator[Run]
    stable_end: int
    # When the question was put, by `time.monotonic`.
    asked_at: float


class LostInput(Exception):
    """A partition cannot be read on: it lacks the next offset, or its topic was made again."""

    def __init__(self, partition: Partition) -> None:
        self.partition = partition


class Transport(Protocol):
    """One connection. A method that cannot reach Kafka raises one of `OUTAGE`."""

    async def refresh(self) -> None:
        """Bring `partitions` and `topic_id` up to date."""

    def partitions(self, *topics: str) -> list[Partition]: ...

    def topic_id(self, topic: str) -> str | None:
        """What tells this topic from an earlier one of its name, if the broker says."""

    async def offsets(self, partitions: Iterable[Partition], end: End) -> Offsets: ...

    async def fetch(
        self, wanted: Offsets, seconds: float, *, linger: bool
    ) -> dict[Partition, Fetched]:
        """The answers that come within `seconds`. With `linger`, brokers wait for new records.

        Outages are waited out. Raises LostInput.
        """

    async def fence(self, slot: int) -> None:
        """Abort the open transaction of the slot's previous owner, and shut that owner out."""

    async def commit(self, records: dict[Partition, list[Write]]) -> float:
        """Write all of the records or none. After an error, it is unknown which.

        Returns the seconds for which a quota now forbids writing.
        """
