"""A slot's sources: which it reads, from where, and how much of each a step takes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from armstream.engine.slot import Slot
from armstream.formats.records import Batch, Offsets, Record, Refused, Sourced
from armstream.runtime.feed import Allowance
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.sources.reader import Piece, Reader
from armstream.runtime.sources.watch import LABEL, Watch
from armstream.runtime.sources.watches import Watches
from armstream.sources.mapping import ending_for


class SourceInputs:
    """`positions` are the offsets after what has been put in a batch, under each source's label."""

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
        for reader in [it for it in self._readers if it.watch is not watches.get(it.watch.name)]:
            self._readers.pop(reader).cancel()
        labels = {it.label for it in watches.values()}
        self.positions = {at: it for at, it in self.positions.items() if at[0] in labels}
        slot.offsets = {
            at: it for at, it in slot.offsets.items() if at[0] in labels or LABEL not in at[0]
        }
        for watch in set(watches.values()) - {it.watch for it in self._readers}:
            known = (slot.offsets | self.positions).items()
            stored = {number: it for (label, number), it in known if label == watch.label}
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
        return any(it.ready and self._room(it.watch, batch) > 0 for it in self._readers)

    def take(self, batch: Batch, left: Allowance) -> None:
        """A record counts against the allowance once for each experiment that it goes to."""
        readers = [it for it in self._readers if it.ready]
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
            used = shard.units.held if rewards.unit else shard.waiting.load
            taken = sum(len(it.rewards) for it in batch.sourced)
            return (settings.max_waiting + 1) // 2 - used - taken
        if shard.windows.holds_too_much(source.experiments[0], settings.max_pending):
            return 0
        return shard.room - batch.context_count


def _add(piece: Piece, watch: Watch, batch: Batch) -> int:
    """Give each experiment its copy of the events. Returns their size."""
    name, source, rows = watch.name, watch.stored.source, piece.rows
    topic, partition = source.topic, piece.partition
    events = [(offset, time, it[:-1]) for offset, time, it in rows if type(it) is bytes]
    refused = [
        (Record(topic, partition, offset, time, None, None, name), it)
        for offset, time, it in rows
        if isinstance(it, Refused)
    ]
    begun = {it.experiment: it for it in batch.sourced if it.source == name}
    size = 0
    for experiment in source.experiments:
        if (sourced := begun.get(experiment)) is None:
            batch.sourced.append(sourced := Sourced(name, experiment))
        ending = ending_for(experiment)
        (sourced.rewards if source.rewards else sourced.contexts).extend(
            [Record(topic, partition, at, time, None, it + ending, name) for at, time, it in events]
        )
        sourced.refused += refused
        sourced.filtered += len(rows) - len(events) - len(refused)
        size += len(ending) * len(events)
    return size + len(source.experiments) * sum([len(it) for _, _, it in events])
