"""What live items cost a real worker, on the backlog that `benchmarks.speed` uses."""

import time
import zlib
from functools import partial
from statistics import median
from typing import NamedTuple

from armstream.admin.experiments import read_experiments
from armstream.decide.catalog import Entry
from armstream_schemas import slot_of
from benchmarks.items.cost import filled
from benchmarks.speed.bench import SLOTS, Bench
from benchmarks.speed.contestants import Armstream
from benchmarks.speed.driver import driving
from benchmarks.speed.usage import resident_bytes
from benchmarks.speed.workload import NAME, Wave, experiment
from testkit.topics import producer
from testkit.waiting import PATIENCE

_WAVE = 100_000


class Cost(NamedTuple):
    speed: float
    resident_bytes: int
    start_seconds: float


class Stocked(Armstream):
    """A worker that starts with so many items on `policies`. With none it is plain `thompson`."""

    def __init__(self, items, connection):
        self._items = items
        super().__init__(connection, {NAME: experiment(arms=5) | {"per_item": items > 0}})

    def apply(self, experiments):
        super().apply(experiments)
        entry = Entry.of(NAME, read_experiments(self.connection)[NAME])
        sender = producer(self.connection, {"queue.buffering.max.messages": 0})
        topic, slot = self.connection.topics.policies, slot_of(NAME.encode(), SLOTS)
        for key, value in filled(entry, self._items, time.time_ns() // 1_000_000):
            sender.produce(topic, value, key, partition=slot)
        sender.flush(PATIENCE)


def measure(sizes, runs):
    bench = Bench(runs, 1, None)
    with bench.cleanup:
        return {items: _measure(bench, items) for items in sizes}


def _measure(bench, items):
    class EvenlyOverItems(Wave):
        def context(self, at):
            item = zlib.crc32(self.ids[at]) % items
            return b'{"item":"sku-%d",%s' % (item, super().context(at)[1:])

    with driving(bench, partial(Stocked, items)) as driver:
        worker, plain = driver.contestant, driver.wave
        worker.worker.ready(slots=SLOTS)
        start_seconds = worker.cpu_seconds()
        if items:
            driver.wave = lambda size: EvenlyOverItems(*plain(size))
        driver.backlog(_WAVE // 4, interleaved=True)
        speed = median(driver.throughput(_WAVE, interleaved=True) for _ in range(bench.runs))
        return Cost(speed, resident_bytes(worker.process.pid), start_seconds)
