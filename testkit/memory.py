"""The transport with lists for partitions, and a worker of one slot that runs on it."""

import asyncio
import json
import time
import uuid
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress

import msgspec
import numpy as np

from armstream.engine.shared import Shared
from armstream.formats.records import Record
from armstream.runtime.clock import now_ms
from armstream.runtime.follower import Follower
from armstream.runtime.observe.counters import Counters
from armstream.runtime.observe.metrics import Metrics
from armstream.runtime.progress import Progress
from armstream.runtime.runner import Runner
from armstream.runtime.services import Services
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.sources.watch import Access, Watches
from armstream.runtime.transport import Fetched, LostInput, Run
from armstream.sources.registry import Registry
from armstream_schemas import parse_experiment
from armstream_schemas.source_file import parse_source
from armstream_schemas.stored_source import StoredSource, source_key
from testkit.waiting import PATIENCE

TOPICS = WorkerSettings().topics
FETCH_ROWS = 500


class MemoryKafka:
    """Topics of one partition each. Replace `commit` to deal a fault."""

    def __init__(self):
        self.records = defaultdict(list)
        self.topic_ids = defaultdict(lambda: uuid.uuid4().hex)
        # By topic: the records at its end that are in an open transaction.
        self.uncommitted = Counter()
        self.epochs = Counter()
        self.group_offsets, self.contact = {}, None
        self.transactions = []
        self.owner = None
        self.changed = asyncio.Event()

    def commit(self, records):
        """Returns the seconds of throttle."""
        self.transactions.append(records)
        for (topic, _), writes in records.items():
            for key, value in writes:
                self.append(topic, key, value)
        return 0

    def append(self, topic, key, value, timestamp=None):
        records = self.records[topic]
        records.append(Record(topic, 0, len(records), timestamp or now_ms(), key, value))
        self.changed.set()
        self.changed.clear()

    def apply(self, name="e", **definition):
        experiment = parse_experiment(name, {"arms": ["a", "b"], "epoch": 1, **definition})
        self.append(TOPICS.experiments, name.encode(), msgspec.json.encode(experiment))

    def apply_source(self, name, *, epoch=1, **definition):
        """It reads its topic from the start. With no definition, the source is deleted."""
        value = None
        if definition:
            source = parse_source(name, definition)
            value = msgspec.json.encode(
                StoredSource(source, epoch, [], self.topic_ids[source.topic])
            )
        self.append(TOPICS.experiments, source_key(name), value)

    def send(self, topic, ids, timestamp=None, **fields):
        for id in map(str, ids):
            event = json.dumps({"id": id, "experiment": "e", **fields})
            self.append(topic, id.encode(), event.encode(), timestamp)

    def events(self, topic):
        return [json.loads(record.value) for record in self.records[topic]]

    def remake(self, topic):
        self.records[topic], self.topic_ids[topic] = [], uuid.uuid4().hex
        self.group_offsets.pop((topic, 0), None)

    async def read(self, _):
        return dict(self.group_offsets)

    async def write(self, offsets):
        self.group_offsets |= offsets

    async def read_contact(self, _):
        return self.contact

    async def write_contact(self, _, contact):
        self.contact = contact

    @asynccontextmanager
    async def connect(self, *_):
        yield MemoryTransport(self)


class MemoryTransport:
    def __init__(self, kafka):
        self._kafka = kafka
        self._slot = self._epoch = None

    async def refresh(self):
        await asyncio.sleep(0)

    def partitions(self, *topics):
        return [(topic, 0) for topic in topics]

    def topic_id(self, topic):
        return self._kafka.topic_ids[topic]

    async def offsets(self, partitions, end):
        records, hidden = (
            self._kafka.records,
            self._kafka.uncommitted if end == "high" else Counter(),
        )
        return {
            at: 0 if end == "start" else len(records[at[0]]) + hidden[at[0]] for at in partitions
        }

    async def fetch(self, wanted, seconds, *, linger):
        await asyncio.sleep(0)
        asked_at = time.monotonic()
        if linger and wanted == await self.offsets(wanted, "stable"):
            with suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, 0.05)):
                    await self._kafka.changed.wait()
        return {at: self._fetched(at, offset, asked_at) for at, offset in wanted.items()}

    async def fence(self, slot):
        self._kafka.epochs[slot] += 1
        self._slot, self._epoch = slot, self._kafka.epochs[slot]

    async def commit(self, records):
        await asyncio.sleep(0)
        if self._kafka.epochs[self._slot] != self._epoch:
            raise ConnectionError("fenced")
        return self._kafka.commit(records)

    def _fetched(self, at, offset, asked_at):
        stored = self._kafka.records[at[0]]
        if offset > len(stored):
            raise LostInput(at)
        records = stored[offset : offset + FETCH_ROWS]
        size = sum(len(it.key or b"") + len(it.value or b"") for it in records)
        runs = [Run(records, offset + len(records), size)] if records else []
        return Fetched(iter(runs), len(stored), asked_at)


class MemoryWorker:
    """In an `async with` block it takes the slot from its owner, without telling that one."""

    def __init__(self, kafka, **settings):
        self._kafka, settings = kafka, WorkerSettings(commit_interval_ms=0, **settings)
        transport, caps = MemoryTransport(kafka), (settings.max_pending, settings.max_waiting)
        follower, progress = Follower(TOPICS, transport), Progress(settings, transport, kafka, 1)
        shared = Shared(
            1, *caps, follower.replica.catalog, follower.replica.snapshots, np.random.default_rng(0)
        )
        # With one slot, a source's group has nothing to tell.
        access = Access(kafka.connect, lambda *_: MemoryKafka(), Registry(settings))
        sources = Watches(follower.replica.catalog, access, progress)
        self.services = Services(
            settings, kafka.connect, self, follower, progress, shared, Counters(), sources
        )
        self.runner = Runner(0, self.services)
        self.times_asked = 0
        self._metrics = Metrics(self.services, {0: self.runner})

    async def __aenter__(self):
        self._kafka.owner = self
        await self.services.progress.start()
        jobs = self.services.follower, self.services.progress, self.services.sources, self.runner
        self._tasks = [asyncio.create_task(job.run()) for job in jobs]
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def owns(self, _):
        self.times_asked += 1
        return self._kafka.owner is self

    async def run(self, step):
        return step()

    async def until(self, condition):
        """Wait for it, or raise the error that ends the worker."""
        async with asyncio.timeout(PATIENCE):
            while not condition():
                for ended in (await asyncio.wait(self._tasks, timeout=0.005))[0]:
                    ended.result()

    def metric(self, series):
        """The value of a series, named as /metrics names it, or None."""
        samples = dict(line.rsplit(" ", 1) for line in self._metrics.render().splitlines())
        return float(samples[series]) if series in samples else None
