"""Run one slot: fence, restore, then fetch, step and commit, until it is taken away."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from armstream.engine.budget import OverBudget
from armstream.engine.ingest.intake import Intake
from armstream.engine.join.watermark import Watermark
from armstream.engine.outbox import Outbox
from armstream.engine.slot import IncompleteRestore, Slot
from armstream.formats.records import Offsets, Write
from armstream.runtime.clock import Stopwatch, now_ms
from armstream.runtime.feed import Feed
from armstream.runtime.inputs import Inputs
from armstream.runtime.kafka.cluster import OUTAGE, raise_if_denied
from armstream.runtime.observe import logs
from armstream.runtime.pace import Pace, work_of
from armstream.runtime.services import Services
from armstream.runtime.sources.inputs import SourceInputs
from armstream.runtime.transport import LostInput, Partition, Transport
from armstream_schemas import Topics, slot_of

# Work that nobody is waiting for is gathered this long, so that it shares a transaction.
_LAZY_SECONDS = 0.2
# A slot that has been quiet looks for due windows less often. A record still wakes it at once.
_QUIET_AFTER_SECONDS = 2
_QUIET_SECONDS = 1
_FULL_BATCH = 2_000
_RETRY_SECONDS = 0.5


class Runner:
    """The loop of one slot. `slot` and `inputs` are set only while it is restored and working."""

    def __init__(self, number: int, services: Services) -> None:
        self.number = number
        self.slot: Slot | None = None
        self.inputs: Inputs | None = None
        # The offsets up to which the input's effects are committed.
        self.done: Offsets = {}
        self.restore_seconds = 0.0
        # When it last committed or had nothing to do; and when its last commit began.
        self.last_progress, self.last_commit = time.monotonic(), float("-inf")
        self._failures = 0
        self._services = services
        self._settings = services.settings
        self._topics = services.settings.topics
        self._pace = Pace(commit_seconds=services.settings.transaction_timeout_ms / 4000)
        self._committing = asyncio.Lock()

    async def run(self) -> None:
        """Returns only by an error that no retry can cure, or by being cancelled."""
        while True:
            try:
                async with self._services.connect() as transport:
                    await transport.fence(self.number)
                    while True:
                        await self._own(transport)
            except (*OUTAGE, IncompleteRestore, LostInput) as error:
                raise_if_denied(error)
                self._note_failure(error)
            await self._confirm_ownership()

    async def stop(self, task: asyncio.Task[None], seconds: float) -> None:
        """End the task that awaits `run`. An open transaction gets `seconds` to commit."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._committing.acquire(), seconds)
        # A library may swallow a cancellation that meets one of its own timeouts.
        while not task.done():
            task.cancel()
            await asyncio.wait([task], timeout=2)

    async def _own(self, transport: Transport) -> None:
        """Restore and work. Returns if a step was given up before any of it was written."""
        services, started = self._services, time.monotonic()
        stored = await self._read_state(transport)
        slot = Slot(self.number, self._topics, services.shared, stored)
        self.restore_seconds = time.monotonic() - started
        self._note_restoring()
        services.counters.restores += 1
        pending, seconds = slot.shard.windows.pending, round(self.restore_seconds, 3)
        logs.info("slot restored", slot=self.number, pending=pending, seconds=seconds)
        services.progress.note(slot)
        sources = SourceInputs(self._settings, slot, services.shared.slots, services.sources)
        self.slot, self.inputs = slot, Inputs(self._settings, slot, transport, sources)
        try:
            await self._work(slot, self.inputs, transport)
        except OverBudget as error:
            self._note_failure(error)
        finally:
            sources.close()
            self.slot = self.inputs = None

    async def _read_state(self, transport: Transport) -> dict[bytes, bytes]:
        """The slot's live records in `state`. Also waits for its snapshots and the experiments."""
        topics, follower = self._topics, self._services.follower
        state, policies = (topics.state, self.number), (topics.policies, self.number)
        ends = await _settled_ends(transport, [state, policies])
        stored: dict[bytes, bytes] = {}
        feed = Feed(transport)
        await feed.open([state])
        while (position := feed.positions[state]) < ends[state]:
            await feed.fill(seconds=5)
            for record in feed.take_some():
                if record.value is None:
                    stored.pop(record.key or b"", None)
                else:
                    stored[record.key or b""] = record.value
            if feed.positions[state] > position:
                self._note_restoring()
        await follower.catch_up(topics.policies, also={policies: ends[policies]})
        await follower.catch_up(topics.experiments)
        return stored

    async def _work(self, slot: Slot, inputs: Inputs, transport: Transport) -> None:
        progress, catalog = self._services.progress, self._services.shared.catalog
        last_step, unfinished = 0.0, False
        while True:
            await inputs.assign(progress.partitions_of(self.number))
            self.done = inputs.feed.positions | self.done
            is_quiet = time.monotonic() - last_step > _QUIET_AFTER_SECONDS
            # A step closes a bounded number of windows. If some are left, go straight on.
            wait = 0 if unfinished else _QUIET_SECONDS if is_quiet else _LAZY_SECONDS
            await inputs.gather(wait, self._pace.budget, len(catalog.entries))
            batch, watermark, now = inputs.batch, progress.watermarks.current, time.monotonic()
            is_urgent = unfinished or batch.context_count or batch.relay or inputs.is_full()
            if not (is_urgent or len(batch) >= _FULL_BATCH):
                read = inputs.positions()
                if not (batch or inputs.defers_rewards or slot.has_work(read, now_ms(), watermark)):
                    self.last_progress = max(self.last_progress, inputs.complete_at())
                    continue
                if now - last_step < _LAZY_SECONDS:
                    continue
            last_step = now
            async with self._committing:
                throttle = await self._step(slot, inputs, transport, watermark)
            unfinished = slot.shard.is_overdue(watermark)
            if throttle:
                logs.warning("a quota slows the slot", slot=self.number, seconds=round(throttle, 1))
                await asyncio.sleep(throttle)
            if not (unfinished or inputs.is_behind()):
                interval = self._settings.commit_interval_ms / 1000
                await asyncio.sleep(last_step + interval - time.monotonic())

    async def _step(
        self, slot: Slot, inputs: Inputs, transport: Transport, watermark: Watermark
    ) -> float:
        """Process the batch and commit it. Returns the seconds that a quota says to wait."""
        services, budget = self._services, self._pace.budget
        batch, read, work = inputs.take()
        stepping, committing = Stopwatch(), Stopwatch()
        with stepping:
            intake = Intake(batch, now_ms())
        if intake.is_ahead_of(services.shared.catalog):
            await services.follower.catch_up(self._topics.experiments)
        try:
            step = stepping(lambda: slot.step(intake, read, now_ms(), watermark, budget))
            out = await services.member.run(step)
            records = _by_partition(out, self._topics, transport)
            work = work_of(out, taken=work)
            with committing:
                throttle = await transport.commit(records) if records else 0
        except (*OUTAGE, OverBudget):
            self._pace.failed(work)
            raise
        self.done = read
        if not records:
            self.last_progress = max(self.last_progress, inputs.complete_at())
            return 0
        self.last_progress, self.last_commit = time.monotonic(), committing.started
        self._failures = 0
        self._pace.committed(work, stepping.seconds, committing.seconds, throttle)
        services.progress.note(slot)
        services.counters.add(out, committing.seconds, now_ms())
        return throttle

    def _note_restoring(self) -> None:
        """A restore is progress, unless it keeps ending in a step that fails."""
        if self._failures < 2:
            self.last_progress = time.monotonic()

    def _note_failure(self, error: Exception) -> None:
        self._failures += 1
        logs.warning("slot dropped its memory", slot=self.number, cause=repr(error))

    async def _confirm_ownership(self) -> None:
        """Wait until the group says that the slot is ours: a zombie must not fence the owner."""
        self._services.progress.forget(self.number)
        overdue = time.monotonic() + 3 * self._settings.group_timeout_ms / 1000
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            if time.monotonic() > overdue:
                logs.warning("slot waits for the group", slot=self.number)
            with suppress(*OUTAGE):
                if await self._services.member.owns(self.number):
                    return


async def _settled_ends(transport: Transport, partitions: list[Partition]) -> Offsets:
    """Where a fenced slot's partitions end. A transaction still open there is a broker's fault."""
    ends = await transport.offsets(partitions, "high")
    for at in partitions:
        while (await transport.offsets([at], "stable"))[at] < ends[at]:
            logs.warning("slot waits for a hanging transaction", topic=at[0], partition=at[1])
            await asyncio.sleep(_RETRY_SECONDS)
    return ends


def _by_partition(
    out: Outbox, topics: Topics, transport: Transport
) -> dict[Partition, list[Write]]:
    """A step's output, by the partition that each record goes to."""
    records: defaultdict[Partition, list[Write]] = defaultdict(list)
    for topic, writes in (topics.decisions, out.decisions), (topics.outcomes, out.outcomes):
        count = len(transport.partitions(topic))
        # If the partitions divide the slots evenly, all of a slot's keys hash to one partition.
        if out.slots % count == 0:
            records[topic, out.slot % count] = writes
            continue
        for write in writes:
            records[topic, slot_of(write[0] or b"", count)].append(write)
    count = len(transport.partitions(topics.dead_letters))
    records[topics.dead_letters, out.slot % count] = out.dead_letters
    records[topics.state, out.slot] = out.state
    records[topics.policies, out.slot] = out.policies
    for topic, by_slot in (topics.relay, out.relayed()), (topics.updates, out.updates()):
        records |= {(topic, slot): writes for slot, writes in by_slot.items()}
    return {at: writes for at, writes in records.items() if writes}
