"""Follow each source for the whole worker: its partitions, its progress, and why it is stuck."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from functools import cached_property

from armstream.decide.catalog import Catalog
from armstream.engine.join.watermark import CONTEXT_HOPS, SourceMarks
from armstream.formats.records import Offsets, Record
from armstream.runtime.clock import now_ms
from armstream.runtime.kafka.cluster import OUTAGE, raise_if_denied
from armstream.runtime.observe import logs
from armstream.runtime.progress import Progress, SharedOffsets
from armstream.runtime.transport import Partition, Transport
from armstream.sources.mapping import Mapped, Mapper
from armstream.sources.registry import Registry
from armstream_schemas import ArmstreamError
from armstream_schemas.source_checks import oldest_context, source_warnings
from armstream_schemas.stored_source import UnreadableSource

TICK_SECONDS = 0.4
RETRY_SECONDS = 1.0
_HANGING_SECONDS = 60

# A slot stores a source's offsets under a name that begins so. No topic's name has a slash.
LABEL = "source/"
_LOOK_SECONDS = 0.2


@dataclass
class Access:
    """What is needed to read any source."""

    # Each call gives a new connection, for that topic alone.
    connect: Callable[[str], AbstractAsyncContextManager[Transport]]
    # For a source's name and epoch.
    group: Callable[[str, int], SharedOffsets]
    registry: Registry


class Watch:
    """A worker's view of one source. It lasts as long as the definition stays the same."""

    def __init__(self, name: str, catalog: Catalog, access: Access, progress: Progress) -> None:
        stored = catalog.sources[name]
        self.name, self.stored, self.access = name, stored, access
        self.topic = stored.source.topic
        self.label = f"{LABEL}{stored.epoch}/{name}"
        self.partitions: list[Partition] = []
        self.lag = 0
        self.began = now_ms()
        # What keeps each slot from reading. None is for what keeps them all.
        self.problems: dict[int | None, str] = {}
        self._catalog = catalog
        self._progress = progress
        self._group = access.group(name, stored.epoch)
        self._marks = SourceMarks(self.topic)
        self._open_since: dict[tuple[Partition, int], float] = {}

    @cached_property
    def _mapper(self) -> Mapper:
        return Mapper(self.name, self.stored.source, self.access.registry)

    async def map(self, records: list[Record]) -> list[Mapped]:
        """What becomes of each record. Raises RegistryDown."""
        source = self.stored.source
        entry = self._catalog.entries.get(source.experiments[0]) if source.contexts else None
        oldest = oldest_context(source, self.stored.epoch, entry.experiment if entry else None)
        mapped = await self._mapper.map(records, oldest)
        while self._mapper.warnings:
            self._warn(self._mapper.warnings.pop())
        return mapped

    async def run(self) -> None:
        # Any program may store a source, so one of them may have an expression that is no JMESPath.
        with suppress(ValueError, KeyError, RecursionError):
            sources = {name: stored.source for name, stored in self._catalog.sources.items()}
            if warnings := "; ".join(source_warnings(self.name, sources)):
                self._warn(warnings)
        while not is_cancelled():
            try:
                self._check_definition()
                async with self.access.connect(self.topic) as transport:
                    while not is_cancelled():
                        await self._tick(transport)
                        await asyncio.sleep(TICK_SECONDS)
            except Exception as error:
                self._marks.interrupt()
                self.note(None, error)
                await asyncio.sleep(RETRY_SECONDS)

    def note(self, slot: int | None, error: Exception) -> None:
        self.problems[slot] = cause = _in_words(error)
        logs.warning(f"cannot read the source {self.name}", source=self.name, cause=cause)

    def check_topic(self, transport: Transport) -> None:
        """Raises unless the topic is the one that the source was applied to."""
        try:
            self.partitions = transport.partitions(self.topic)
        except OUTAGE:
            raise ArmstreamError(f"{self.topic} does not exist, or may not be described") from None
        ids = {self.stored.topic_id, transport.topic_id(self.topic)} - {None}
        if len(ids) > 1:
            raise ArmstreamError(f"{self.topic} was deleted and made again: apply the source again")

    def _warn(self, cause: str) -> None:
        logs.warning(f"check the source {self.name}", source=self.name, cause=cause)

    def _check_definition(self) -> None:
        if isinstance(self.stored, UnreadableSource):
            raise ArmstreamError(
                f"this release cannot read its definition ({self.stored.problem}): "
                "upgrade the worker, or apply the source again with this release"
            )

    async def _tick(self, transport: Transport) -> None:
        await transport.refresh()
        self.check_topic(transport)
        now, partitions = now_ms(), self.partitions
        shared = await self._group.read(partitions)
        own = {
            (self.topic, number): offset
            for number, offset in self._progress.committed(self.label).items()
        }
        ends = await transport.offsets(partitions, "high")
        # An offset past the end is in records that are gone, and says nothing of the new ones.
        read = {at: offset for at, offset in (shared | own).items() if offset <= ends.get(at, 0)}
        self._marks.observe(now, ends, read)
        hops = 1 if self.stored.source.rewards else CONTEXT_HOPS
        self._progress.source_times[self.name] = self._marks.time, hops
        self.lag = sum(end - read.get(at, 0) for at, end in ends.items())
        if changed := {at: offset for at, offset in own.items() if shared.get(at) != offset}:
            await self._group.write(changed)
        behind = {at: end for at, end in ends.items() if read.get(at, 0) < end}
        if hanging := await self._hanging(transport, behind):
            self.note(None, hanging)
        else:
            self.problems.pop(None, None)

    async def _hanging(self, transport: Transport, ends: Offsets) -> ArmstreamError | None:
        """Nobody can read past a transaction that its producer has left open."""
        now, stable = time.monotonic(), await transport.offsets(ends, "stable")
        firsts = [(at, offset) for at, offset in stable.items() if offset < ends[at]]
        self._open_since = {first: self._open_since.get(first, now) for first in firsts}
        for ((topic, number), offset), since in self._open_since.items():
            if now - since > _HANGING_SECONDS:
                place = f"{topic} partition {number}, offset {offset}"
                return ArmstreamError(f"a transaction stays open at {place}")
        return None


def is_cancelled() -> bool:
    """A library may swallow a cancellation that meets one of its own timeouts."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _in_words(error: Exception) -> str:
    """The message of an unforeseen error is left out, as it could quote a record."""
    try:
        raise_if_denied(error)
    except ArmstreamError as denial:
        return str(denial)
    if isinstance(error, ArmstreamError):
        return str(error)
    return repr(error) if isinstance(error, OUTAGE) else type(error).__name__


class Watches:
    """A watch on each source in force. `current` is replaced whole, so any thread may walk it."""

    def __init__(self, catalog: Catalog, access: Access, progress: Progress) -> None:
        self.current: dict[str, Watch] = {}
        self._catalog = catalog
        self._access = access
        self._progress = progress
        self._tasks: dict[Watch, asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            while True:
                self.update()
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await self._access.registry.close()

    def update(self) -> None:
        """Bring `current` into line with the catalog."""
        sources = self._catalog.sources
        kept = {
            name: watch for name, watch in self.current.items() if watch.stored is sources.get(name)
        }
        if len(kept) == len(self.current) == len(sources):
            return
        for name in self.current.keys() - kept.keys():
            self._tasks.pop(self.current[name]).cancel()
            self._progress.source_times.pop(name, None)
        for name in sources.keys() - kept.keys():
            watch = kept[name] = Watch(name, self._catalog, self._access, self._progress)
            self._tasks[watch] = asyncio.create_task(watch.run())
        self.current = kept
