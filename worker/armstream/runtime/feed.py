"""Read chosen partitions through a transport, and hand out their records in measured amounts."""

from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain
from operator import attrgetter

from armstream.formats.records import Offsets, Record
from armstream.runtime.observe import logs
from armstream.runtime.transport import Fetched, LostInput, Partition, Run, Transport
from armstream_schemas import ArmstreamError

_QUICK_SECONDS = 0.2


@dataclass
class Allowance:
    """How many more records and bytes may be taken.

    The last record may go over the size, so that no record is too large ever to be taken.
    """

    rows: int = 25_000
    size: int = 4 * 1024 * 1024

    @property
    def is_spent(self) -> bool:
        return self.rows <= 0 or self.size <= 0


class Feed:
    """A reader of some partitions, which fetches each one only when it has run dry.

    `positions` are the next offsets to hand out.
    """

    def __init__(self, transport: Transport) -> None:
        self.positions: Offsets = {}
        # The ids of the topics that those offsets are in.
        self.topic_ids: dict[str, str] = {}
        self._transport = transport
        self._answers: dict[Partition, Fetched] = {}
        self._unread: dict[Partition, tuple[Run, Iterator[Run]]] = {}
        self._complete_at: dict[Partition, float] = {}

    async def open(self, partitions: list[Partition]) -> None:
        """Start to read these partitions, from their oldest records."""
        for at, offset in (await self._transport.offsets(partitions, "start")).items():
            self.positions[at] = offset
            self._unread.pop(at, None)

    def forget(self, topic: str) -> None:
        self.topic_ids.pop(topic, None)
        for at in self.partitions(topic):
            for known in (self.positions, self._answers, self._unread, self._complete_at):
                known.pop(at, None)

    def partitions(self, topic: str) -> list[Partition]:
        return [at for at in self.positions if at[0] == topic]

    def is_remade(self, topic: str) -> bool:
        """Whether the topic has been deleted and made again since it was first read."""
        current = self._transport.topic_id(topic)
        return current is not None and self.topic_ids.setdefault(topic, current) != current

    async def fill(self, seconds: float, unwanted: Container[str] = ()) -> None:
        """Wait `seconds` at most for records, unless some of a wanted topic are at hand."""
        self._check_topics()
        dry = {at: offset for at, offset in self.positions.items() if at not in self._unread}
        if any(topic not in unwanted for topic, _ in self._unread):
            answers = await self._transport.fetch(dry, _QUICK_SECONDS, linger=False)
        else:
            answers = await self._transport.fetch(dry, seconds, linger=True)
        self._check_topics()
        self._answers |= answers
        for at, answer in answers.items():
            self._unread[at] = Run([], dry[at], 0), answer.runs
            # Such an answer is usually empty. But Kafka notes the end before it reads, so records
            # that were written in between may have come with it.
            if answer.stable_end <= dry[at]:
                self._go_on(at, answer.runs)

    def take(self, at: Partition, allowance: Allowance, before: int | None = None) -> list[Record]:
        """The next records, as far as the allowance goes and their timestamps are `before`."""
        taken: list[Record] = []
        while at in self._unread and not allowance.is_spent:
            (records, end, size), later = self._unread[at]
            count = _how_many(records, size, allowance, before)
            allowance.rows -= count
            if count < len(records):
                taken += records[:count]
                used = sum(map(_size, records[:count]))
                allowance.size -= used
                self.positions[at] = records[count].offset
                self._unread[at] = Run(records[count:], end, size - used), later
                break
            taken += records
            allowance.size -= size
            self.positions[at] = end
            self._go_on(at, later)
        return taken

    def take_some(self) -> Iterable[Record]:
        """The next records of each partition, up to a default allowance for each."""
        return chain.from_iterable(self.take(at, Allowance()) for at in list(self._unread))

    def has_unread(self, at: Partition) -> bool:
        """Whether something that was fetched has not been taken."""
        return at in self._unread

    def behind(self, at: Partition) -> int:
        """How many offsets the partition had past the position, when it last answered."""
        return self._answers[at].stable_end - self.positions[at] if at in self._answers else 0

    def complete_at(self, unwanted: Container[str] = ()) -> float:
        """The latest time, by `time.monotonic`, up to which every record has been taken."""
        wanted = (at for at in list(self.positions) if at[0] not in unwanted)
        return min((self._complete_at.get(at, float("-inf")) for at in wanted), default=0)

    async def go_past_loss(self, at: Partition, *, may_skip: bool) -> None:
        """After LostInput, move to the oldest record that is left, or raise ArmstreamError."""
        topic, number = at
        await self._transport.refresh()
        if self.is_remade(topic):
            cause = "it was deleted and made again, with any records not yet read"
            _report_loss(topic, cause, may_skip)
            self.forget(topic)
            return
        position = self.positions[at]
        if position < (start := (await self._transport.offsets([at], "start"))[at]):
            cause = f"retention removed offsets {position} to {start - 1} before they were read"
        elif position > (await self._transport.offsets([at], "high"))[at]:
            cause = f"it ends before offset {position}, so it was truncated or made again"
        else:
            return  # A new leader was still catching up.
        _report_loss(f"{topic} partition {number}", cause, may_skip)
        await self.open([at])

    def _go_on(self, at: Partition, later: Iterator[Run]) -> None:
        if run := next(later, None):
            self._unread[at] = run, later
            return
        del self._unread[at]
        if self.behind(at) <= 0:
            self._complete_at[at] = self._answers[at].asked_at

    def _check_topics(self) -> None:
        for topic, at in {at[0]: at for at in self.positions}.items():
            if self.is_remade(topic):
                raise LostInput(at)


def _report_loss(place: str, cause: str, may_skip: bool) -> None:
    if not may_skip:
        raise ArmstreamError(
            f"{place}: {cause}; to go on from its oldest record, start once with --skip-lost-input"
        )
    logs.warning(f"skipped lost input of {place}", cause=cause)


def _how_many(records: list[Record], size: int, allowance: Allowance, before: int | None) -> int:
    count = min(len(records), allowance.rows)
    if size > allowance.size:
        sizes = list(accumulate(map(_size, records[:count])))
        count = min(count, bisect_right(sizes, allowance.size) + 1)
    if before is not None and count and records[count - 1].timestamp >= before:
        # Timestamps are roughly in order. Where they are not, any cut will do.
        count = bisect_left(records, before, hi=count, key=attrgetter("timestamp"))
    return count


def _size(record: Record) -> int:
    return len(record.key or b"") + len(record.value or b"")
