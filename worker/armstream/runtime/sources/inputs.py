"""A slot's sources: it fetches and maps them a little ahead, and each step takes what is ready."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from armstream.engine.slot import Slot
from armstream.formats.records import Batch, Offsets, Record, Refused, Sourced
from armstream.runtime.feed import Allowance, Feed
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.sources.watch import (
    LABEL,
    RETRY_SECONDS,
    TICK_SECONDS,
    Watch,
    Watches,
    is_cancelled,
)
from armstream.runtime.transport import LostInput, Partition, Transport
from armstream.sources.mapping import Mapped, ending_for

# Mapping holds up the event loop, so it is done in pieces of this size at most.
_PIECE_ROWS, _PIECE_BYTES = 500, 256 * 1024
_AHEAD_PIECES = 20


class Piece(NamedTuple):
    """Records that follow one another: the offset and timestamp of each, and what it became."""

    partition: int
    rows: list[tuple[int, int, Mapped]]
    # The offset to go on from.
    end: int


class Reader:
    """Fetches and maps one slot's partitions of one source.

    `ready` has the pieces that are mapped. It calls `wake` when it adds one.
    """

    def __init__(
        self,
        watch: Watch,
        settings: WorkerSettings,
        owns: Callable[[int], bool],
        slot: int,
        stored: dict[int, int],
        wake: Callable[[], None],
    ) -> None:
        self.watch = watch
        self.ready: deque[Piece] = deque()
        self._settings = settings
        self._owns = owns
        self._slot = slot
        self._wake = wake
        self._taken = asyncio.Event()
        # Where the pieces so far end. After an error, fetching goes on from there.
        self._ends: Offsets = {(watch.topic, number): offset for number, offset in stored.items()}

    async def run(self) -> None:
        try:
            while not is_cancelled():
                if self._partitions():
                    await self._read_until_error()
                else:
                    await asyncio.sleep(TICK_SECONDS)
        finally:
            self.watch.problems.pop(self._slot, None)

    def take(self, most: int, size: int) -> Piece:
        """Some of the next piece. Its last row may pass the size, so that any row can be taken."""
        partition, rows, end = self.ready.popleft()
        self._taken.set()
        count = 0
        for _, _, event in rows[:most]:
            count += 1
            if (size := size - (len(event) if type(event) is bytes else 0)) <= 0:
                break
        if count < len(rows):
            self.ready.appendleft(Piece(partition, rows[count:], end))
            rows, end = rows[:count], rows[count][0]
        return Piece(partition, rows, end)

    def _partitions(self) -> list[Partition]:
        return [at for at in self.watch.partitions if self._owns(at[1])]

    async def _read_until_error(self) -> None:
        try:
            async with self.watch.access.connect(self.watch.topic) as transport:
                feed = Feed(transport)
                while not is_cancelled():
                    await self._fetch(feed, transport)
                    before = dict(self._ends)
                    for at in list(feed.positions):
                        await self._map(at, feed)
                    # A fetch that brought no answer does not show that all is well again.
                    if self._ends != before or feed.complete_at() > -math.inf:
                        self.watch.problems.pop(self._slot, None)
        except Exception as error:
            self.watch.note(self._slot, error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _fetch(self, feed: Feed, transport: Transport) -> None:
        watch = self.watch
        if new := [at for at in self._partitions() if at not in feed.positions]:
            await transport.refresh()
            watch.check_topic(transport)
            starts = {
                (watch.topic, number): offset for number, offset in enumerate(watch.stored.starts)
            }
            known = starts | self._ends
            feed.positions |= {at: known[at] for at in new if at in known}
            await feed.open([at for at in new if at not in known])
            for at in new:
                self._add(at, [], feed.positions[at])
        try:
            await feed.fill(seconds=2)
        except LostInput as error:
            await transport.refresh()
            watch.check_topic(transport)
            await feed.go_past_loss(error.partition, may_skip=self._settings.skip_lost_input)

    async def _map(self, at: Partition, feed: Feed) -> None:
        while len(self.ready) >= _AHEAD_PIECES:
            self._taken.clear()
            await self._taken.wait()
        records = feed.take(at, Allowance(_PIECE_ROWS, _PIECE_BYTES))
        events = await self.watch.map(records) if records else []
        rows = [
            (record.offset, record.timestamp, event)
            for record, event in zip(records, events, strict=True)
        ]
        self._add(at, rows, feed.positions[at])
        await asyncio.sleep(0)

    def _add(self, at: Partition, rows: list[tuple[int, int, Mapped]], end: int) -> None:
        """A piece with no rows still moves the offset: past markers, or to where reading begins."""
        if rows or end != self._ends.get(at):
            self._ends[at] = end
            self.ready.append(Piece(at[1], rows, end))
            self._wake()


class SourceInputs:
    """The sources of one slot, each with a reader.

    `positions` are the offsets after what has been put in a batch, under each source's label.
    """

    def __init__(self, settings: WorkerSettings, slot: Slot, slots: int, watches: Watches) -> None:
        self.positions: Offsets = {}
        self._settings = settings
        self._slot = slot
        self._slots = slots
        self._watches = watches
        self._seen: dict[str, Watch] | None = None
        self._readers: dict[Reader, asyncio.Task[None]] = {}
        self._wait: asyncio.Timeout | None = None
        self._turn = 0

    def update(self) -> None:
        """Start and stop readers as sources come, change and go. An edited one keeps its place."""
        self._watches.update()
        if (watches := self._watches.current) is self._seen:
            return
        self._seen, slot = watches, self._slot
        for reader in list(self._readers):
            if reader.watch is not watches.get(reader.watch.name):
                self._readers.pop(reader).cancel()
        labels = {watch.label for watch in watches.values()}
        self.positions = {at: offset for at, offset in self.positions.items() if at[0] in labels}
        slot.offsets = {
            at: offset
            for at, offset in slot.offsets.items()
            if at[0] in labels or LABEL not in at[0]
        }
        for watch in set(watches.values()) - {reader.watch for reader in self._readers}:
            known = (slot.offsets | self.positions).items()
            stored = {number: offset for (label, number), offset in known if label == watch.label}
            reader = Reader(watch, self._settings, self._owns, slot.number, stored, self._wake)
            self._readers[reader] = asyncio.create_task(reader.run())

    def close(self) -> None:
        for task in self._readers.values():
            task.cancel()

    @asynccontextmanager
    async def until_ready(self) -> AsyncIterator[None]:
        """Cut a wait for the other topics short when a source has something new."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._wait:
                    yield
        finally:
            self._wait = None

    def has_ready(self, batch: Batch) -> bool:
        return any(reader.ready and self._room(reader.watch, batch) > 0 for reader in self._readers)

    def take(self, batch: Batch, left: Allowance) -> None:
        """A record counts against the allowance once for each experiment that it goes to."""
        readers = [reader for reader in self._readers if reader.ready]
        self._turn = (self._turn + 1) % max(len(self._readers), 1)
        first = self._turn % max(len(readers), 1)
        for reader in readers[first:] + readers[:first]:
            watch, room = reader.watch, self._room(reader.watch, batch)
            copies = len(watch.stored.source.experiments)
            while reader.ready and room > 0 and not left.is_spent:
                piece = reader.take(max(min(left.rows, room) // copies, 1), left.size // copies)
                self.positions[watch.label, piece.partition] = piece.end
                room -= len(piece.rows) * copies
                left.rows -= len(piece.rows) * copies
                left.size -= _add(piece, watch, batch) if piece.rows else 0

    def _owns(self, partition: int) -> bool:
        return partition % self._slots == self._slot.number

    def _wake(self) -> None:
        if self._wait and not self._wait.expired():
            self._wait.reschedule(0)

    def _room(self, watch: Watch, batch: Batch) -> int:
        """What would pass a cap stays in Kafka. Nothing that frees this room waits for the source.

        Rewards get half of their cap, as the other slots relay theirs here too.
        """
        shard, source, settings = self._slot.shard, watch.stored.source, self._settings
        if rewards := source.rewards:
            used = shard.units.waiting if rewards.unit else shard.waiting.load
            taken = sum(len(sourced.rewards) for sourced in batch.sourced)
            return (settings.max_waiting + 1) // 2 - used - taken
        if shard.windows.has_too_many_blocked(source.experiments[0], settings.max_pending):
            return 0
        return shard.room - batch.context_count


def _add(piece: Piece, watch: Watch, batch: Batch) -> int:
    """Give each experiment its copy of the events. Returns their size."""
    name, source, rows = watch.name, watch.stored.source, piece.rows
    topic, partition = source.topic, piece.partition
    events = [(offset, time, event[:-1]) for offset, time, event in rows if type(event) is bytes]
    refused = [
        (Record(topic, partition, offset, time, None, None, name), refusal)
        for offset, time, refusal in rows
        if isinstance(refusal, Refused)
    ]
    begun = {sourced.experiment: sourced for sourced in batch.sourced if sourced.source == name}
    size = 0
    for experiment in source.experiments:
        if (sourced := begun.get(experiment)) is None:
            batch.sourced.append(sourced := Sourced(name, experiment))
        ending = ending_for(experiment)
        (sourced.rewards if source.rewards else sourced.contexts).extend(
            [
                Record(topic, partition, offset, time, None, event + ending, name)
                for offset, time, event in events
            ]
        )
        sourced.refused += refused
        sourced.filtered += len(rows) - len(events) - len(refused)
        size += len(ending) * len(events)
    return size + len(source.experiments) * sum([len(event) for _, _, event in events])
