"""Run one slot: fence, restore, then fetch, step and commit, until it is taken away."""

import asyncio
import time
from contextlib import closing, suppress
from dataclasses import dataclass

from armstream.engine.budget import Budget
from armstream.engine.ingest.intake import Intake
from armstream.engine.join.watermark import Watermark
from armstream.engine.shard import Shared
from armstream.engine.slot import IncompleteRestore, Slot
from armstream.formats.records import Offsets
from armstream.runtime.app import Member
from armstream.runtime.clock import now_ms
from armstream.runtime.follower import Follower
from armstream.runtime.inputs import Inputs, input_topics
from armstream.runtime.kafka.cluster import OUTAGE, Cluster, Partition, connect, raise_if_denied
from armstream.runtime.kafka.fetcher import Fetcher, OutOfRange
from armstream.runtime.kafka.groups import owns_slot
from armstream.runtime.kafka.writer import Writer, fence
from armstream.runtime.observe import logs
from armstream.runtime.observe.counters import Tally
from armstream.runtime.progress import Progress
from armstream.runtime.settings import WorkerSettings

# Work that nobody is waiting for is gathered this long, so that it shares a transaction.
_LAZY_SECONDS = 0.2
# A slot that has been quiet looks for due windows less often. A record still wakes it at once.
_QUIET_AFTER_SECONDS = 2
_QUIET_SECONDS = 1
_FULL_BATCH = 2_000
_RETRY_SECONDS = 0.5


@dataclass
class Services:
    """What the runners of a worker use together. `cluster` is for quick questions only."""

    settings: WorkerSettings
    cluster: Cluster
    member: Member
    follower: Follower
    progress: Progress
    shared: Shared
    tally: Tally


class Runner:
    """`slot` and `inputs` are set while the slot is restored and working."""

    def __init__(self, number: int, services: Services) -> None:
        self.number = number
        self.slot: Slot | None = None
        self.inputs: Inputs | None = None
        self.restore_seconds = 0.0
        self.last_progress = time.monotonic()
        self._services = services
        self._settings = services.settings
        self._topics = services.settings.topics
        self._committing = asyncio.Lock()

    async def run(self) -> None:
        """Returns only by an error that no retry can cure, or by being cancelled."""
        while True:
            try:
                await self._own()
            except (*OUTAGE, IncompleteRestore, OutOfRange) as error:
                raise_if_denied(error)
                logs.warning("slot dropped its memory", slot=self.number, cause=repr(error))
            await self._confirm_ownership()

    async def stop(self, task: asyncio.Task[None], seconds: float) -> None:
        """End the task that awaits `run`. An open transaction gets `seconds` to commit."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._committing.acquire(), seconds)
        # A library may swallow a cancellation that meets one of its own timeouts.
        while not task.done():
            task.cancel()
            await asyncio.wait([task], timeout=2)

    async def _own(self) -> None:
        topics, progress = self._topics, self._services.progress
        started, read = time.monotonic(), [topics.state, topics.policies, *input_topics(topics)]
        async with (
            fence(self._settings, self.number) as writer,
            connect(self._settings, read) as cluster,
        ):
            slot = await self._restore(cluster)
            inputs = Inputs(self._settings, slot, cluster)
            self.restore_seconds = time.monotonic() - started
            self._services.tally.restores += 1
            pending, seconds = slot.shard.windows.pending, round(self.restore_seconds, 3)
            logs.info("slot restored", slot=self.number, pending=pending, seconds=seconds)
            self.slot, self.inputs = slot, inputs
            progress.committed[self.number] = slot.offsets
            try:
                await self._work(slot, inputs, writer)
            finally:
                self.slot = self.inputs = None
                inputs.fetcher.close()

    async def _restore(self, cluster: Cluster) -> Slot:
        """The slot is fenced, so its partitions of `state` and `policies` no longer change."""
        services, topics = self._services, self._topics
        state, policies = (topics.state, self.number), (topics.policies, self.number)
        ends = await _settled_ends(cluster, [state, policies])
        stored: dict[bytes, bytes] = {}
        with closing(Fetcher(cluster, self._settings.check_crcs)) as fetcher:
            fetcher.positions = await cluster.offsets([state], "start")
            while fetcher.positions[state] < ends[state]:
                for records in (await fetcher.fetch(seconds=5)).values():
                    self.last_progress = time.monotonic()
                    for record in records:
                        if record.value is None:
                            stored.pop(record.key or b"", None)
                        else:
                            stored[record.key or b""] = record.value
        await self._catch_up(topics.policies, {policies: ends[policies]})
        await self._catch_up(topics.experiments)
        return Slot(self.number, topics, services.shared, stored)

    async def _catch_up(self, topic: str, also: Offsets | None = None) -> None:
        cluster = self._services.cluster
        ends = await cluster.offsets(cluster.partitions(topic), "stable")
        await self._services.follower.reach(ends | (also or {}))

    async def _work(self, slot: Slot, inputs: Inputs, writer: Writer) -> None:
        progress, interval = self._services.progress, self._settings.commit_interval_ms / 1000
        last_step, unfinished = 0.0, False
        while True:
            await inputs.assign(progress.partitions_of(self.number))
            is_quiet = time.monotonic() - last_step > _QUIET_AFTER_SECONDS
            wait = _QUIET_SECONDS if is_quiet else _LAZY_SECONDS
            # A step closes a bounded number of windows. If some are left, go straight on.
            await inputs.gather(0 if unfinished else wait)
            await inputs.gather_backlog(len(self._services.shared.catalog.entries))
            self.last_progress = now = time.monotonic()
            batch, read = inputs.batch, inputs.fetcher.positions
            has_work = batch or slot.has_work(read, now_ms(), progress.watermarks.current)
            if not (
                unfinished
                or batch.contexts
                or batch.relay
                or len(batch) >= _FULL_BATCH
                or (has_work and now - last_step >= _LAZY_SECONDS)
            ):
                continue
            last_step = now
            watermark = progress.watermarks.current
            async with self._committing:
                await self._step(slot, inputs, writer, watermark)
            unfinished = slot.shard.windows.any_due(watermark.rewards)
            if not (unfinished or inputs.is_behind()):
                await asyncio.sleep(last_step + interval - time.monotonic())

    async def _step(self, slot: Slot, inputs: Inputs, writer: Writer, watermark: Watermark) -> None:
        services = self._services
        batch, read = inputs.take()
        intake = Intake(batch, now_ms())
        if intake.is_ahead_of(services.shared.catalog):
            await self._catch_up(self._topics.experiments)
        out = await services.member.run(
            lambda: slot.step(intake, read, now_ms(), watermark, Budget())
        )
        started = time.monotonic()
        if await writer.commit(out):
            services.progress.committed[self.number] = slot.offsets
            services.tally.add(out, time.monotonic() - started, now_ms())

    async def _confirm_ownership(self) -> None:
        """Wait until the group says that the slot is ours: a zombie must not fence the owner."""
        cluster, member = self._services.cluster, self._services.member
        self._services.progress.committed.pop(self.number, None)
        overdue = time.monotonic() + 3 * self._settings.group_timeout_ms / 1000
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            if time.monotonic() > overdue:
                logs.warning("slot waits for the group", slot=self.number)
            with suppress(*OUTAGE):
                if await owns_slot(cluster, member.group, member.client_id, self.number):
                    return


async def _settled_ends(cluster: Cluster, partitions: list[Partition]) -> Offsets:
    """Where a fenced slot's partitions end. A transaction still open there is a broker's fault."""
    ends = await cluster.offsets(partitions, "high")
    for at in partitions:
        while (await cluster.offsets([at], "stable"))[at] < ends[at]:
            logs.warning("slot waits for a hanging transaction", topic=at[0], partition=at[1])
            await asyncio.sleep(_RETRY_SECONDS)
    return ends
