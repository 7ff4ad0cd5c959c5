"""Put a worker together, run it, and stop it cleanly."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from armstream.engine.shared import Shared
from armstream.engine.slot import check_slot_count
from armstream.runtime.app import Member
from armstream.runtime.follower import Follower
from armstream.runtime.kafka.groups import ProgressGroup
from armstream.runtime.kafka.startup import check_topics, user_errors
from armstream.runtime.kafka.transport import open_transport
from armstream.runtime.observe import logs
from armstream.runtime.observe.counters import Counters
from armstream.runtime.observe.health import Health
from armstream.runtime.observe.hosts import AllowedHosts
from armstream.runtime.observe.http import serve
from armstream.runtime.observe.metrics import Metrics
from armstream.runtime.observe.unreadable import log_unreadable
from armstream.runtime.progress import Progress, input_topics
from armstream.runtime.runner import Runner
from armstream.runtime.services import Services
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.sources.watch import Access, Watches
from armstream.sources.registry import Registry

_STOP_SECONDS = 10


def run_worker(settings: WorkerSettings) -> None:
    """Block until SIGTERM or SIGINT. Raises ArmstreamError for what the user must mend."""
    logs.set_up(settings.log_level)
    # A batch makes many objects and no cycles; frequent collections would only walk them.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
    with user_errors(settings):
        asyncio.run(_Worker(settings).run())


class _Worker:
    _services: Services
    _member: Member

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._runners: dict[int, Runner] = {}
        self._runs: dict[int, asyncio.Task[None]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._health = Health(self._runners, settings.stuck_after_ms / 1000)
        self._assigning = asyncio.Lock()
        self._ending = asyncio.Event()
        self._error: BaseException | None = None

    async def run(self) -> None:
        settings, topics = self._settings, self._settings.topics
        slots = await check_topics(settings)
        async with AsyncExitStack() as stack:
            # Only the topics that are read: their metadata is fetched at every tick.
            read = [topics.experiments, topics.policies, *input_topics(topics)]
            transport = await stack.enter_async_context(open_transport(settings, read))
            follower = Follower(topics, transport)
            group = ProgressGroup(transport.cluster, settings.prefix, slots)
            progress = self._health.progress = Progress(settings, transport, group, slots)
            await progress.start()
            caps = settings.max_pending, settings.max_waiting
            rng = np.random.default_rng()
            shared = Shared(slots, *caps, follower.replica.catalog, follower.replica.snapshots, rng)
            member = self._member = Member(settings, transport.cluster, self._assign)
            used = [topic for topic in topics if topic not in (topics.slots, topics.experiments)]
            connect = partial(open_transport, settings, used, settings.transaction_timeout_ms)
            access = Access(
                connect=lambda topic: open_transport(settings, [topic]),
                group=partial(ProgressGroup, transport.cluster, settings.prefix, slots),
                registry=Registry(settings),
            )
            sources = Watches(follower.replica.catalog, access, progress)
            self._services = Services(
                settings, connect, member, follower, progress, shared, Counters(), sources
            )
            metrics = Metrics(self._services, self._runners)
            hosts = AllowedHosts(settings.http_host, settings.allowed_hosts)
            stack.enter_context(
                serve(settings.http_host, settings.http_port, metrics.render, self._health, hosts)
            )
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, self._ending.set)
            jobs = (
                follower.run(),
                progress.run(),
                sources.run(),
                self._health.beat(),
                member.serve(),
            )
            self._tasks = [self._watch(job) for job in (*jobs, log_unreadable(shared.models))]
            await self._ending.wait()
            await self._stop()
        if self._error:
            raise self._error

    async def _assign(self, slots: set[int]) -> None:
        """Slots that stay keep running: had another worker owned one meanwhile, it is fenced."""
        async with self._assigning:
            if self._ending.is_set():
                return
            logs.info("slots assigned", slots=sorted(slots))
            if any(slot >= self._services.shared.slots for slot in slots):
                self._tasks.append(self._watch(self._refuse_more_slots()))
                return
            for slot in slots - self._runners.keys():
                self._runners[slot] = Runner(slot, self._services)
                self._runs[slot] = self._watch(self._runners[slot].run())
            self._health.assigned = True
            await self._release(self._runners.keys() - slots, seconds=1)

    async def _refuse_more_slots(self) -> None:
        check_slot_count(self._services.shared.slots, await check_topics(self._settings))

    async def _release(self, slots: set[int], seconds: float) -> None:
        runners = [self._runners.pop(slot) for slot in slots]
        await asyncio.gather(*(it.stop(self._runs.pop(it.number), seconds) for it in runners))
        for slot in slots:
            self._services.progress.forget(slot)

    async def _stop(self) -> None:
        """Finish the open transactions, then leave the group, so that others take over at once."""
        logs.info("stopping")
        self._health.assigned = False
        async with self._assigning:
            await self._release(set(self._runners), _STOP_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._member.app.stop(), _STOP_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=1)

    def _watch(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a job whose error ends the worker, as does a cancellation that nobody asked for."""

        def on_done(task: asyncio.Task[None]) -> None:
            error: BaseException | None
            if task.cancelled():
                error = None if task.cancelling() else RuntimeError(f"a library cancelled {job}")
            else:
                error = task.exception()
            if error and not self._ending.is_set():
                self._error = error
                self._ending.set()

        task = asyncio.create_task(job)
        task.add_done_callback(on_done)
        return task
