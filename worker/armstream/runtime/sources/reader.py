"""Fetch and map one slot's partitions of one source, a little ahead of the slot's steps."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from armstream.formats.records import Offsets
from armstream.runtime.feed import Allowance, Feed
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.sources.watch import RETRY_SECONDS, TICK_SECONDS, Watch, is_cancelled
from armstream.runtime.transport import LostInput, Partition, Transport
from armstream.sources.mapping import Mapped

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
    """`ready` has the pieces that are mapped. It calls `wake` when it adds one."""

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
        self._ends: Offsets = {(watch.topic, number): it for number, it in stored.items()}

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
            starts = {(watch.topic, at): it for at, it in enumerate(watch.stored.starts)}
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
