"""Rewards by unit from a shop's topic, beside rewards by id: throughput, memory and a hot unit."""

import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import msgspec

from armstream.admin.experiments import apply_experiments
from armstream.admin.sources import apply_sources
from benchmarks.speed import usage
from benchmarks.speed.audit import WrongOutput
from benchmarks.speed.bench import SLOTS, progress
from benchmarks.speed.contestants import Armstream, started
from benchmarks.speed.measures.pending import TO_SEE_A_CHANGE, check_pending
from benchmarks.speed.tables import number, ratio, spread, table
from benchmarks.speed.wire import Gate, Tap
from benchmarks.speed.workload import NAME, experiment, make_wave
from testkit import orders
from testkit.schema_registry import SchemaRegistry

BY_ID, BY_UNIT, HOT = "By id", "By unit, own topic", "By unit, JSON source, beside a hot unit"
JSON, AVRO, PROTOBUF = (f"By unit, {it} source" for it in ("JSON", "Avro", "Protobuf"))
FORMATS = {BY_ID: None, BY_UNIT: None, JSON: "json", AVRO: "avro", PROTOBUF: "protobuf"}
ROUNDS, PENDING, HOT_DECISIONS = 50_000, 1_000_000, 100_000
# Time enough to decide a run's contexts, and then to write their rewards.
_WINDOW = "5s"
_WAVES = 10
_HOT_UNIT = b"robot"
# In each run. They are spread over its decisions, each of which can take 1,000.
_HOT_ORDERS = 500


class _Paid(msgspec.Struct):
    id: str
    time: int = 0
    reward: float | None = None


_read = msgspec.json.Decoder(_Paid).decode


def measure(bench):
    size, figures = bench.size(ROUNDS), {"rates": {}, "bytes": {}}
    for name, format in FORMATS.items():
        with _shop(bench, name != BY_ID, format) as shop:
            shop.play(size // 10)
            figures["rates"][name] = [shop.play(size) for _ in range(bench.runs)]
            if name == JSON:
                times = shop.open_for_a_day(bench.size(HOT_DECISIONS / _WAVES), _HOT_UNIT)
                hot = times[:: max(len(times) // _HOT_ORDERS, 1)]
                figures["rates"][HOT] = [shop.play(size, hot=hot) for _ in range(bench.runs)]
        progress(f"{name}: {spread(figures['rates'][name])}")
    for name in (BY_ID, BY_UNIT):
        with _shop(bench, name != BY_ID, None) as shop:
            shop.play(size)
            figures["bytes"][name] = shop.bytes_a_decision(bench.size(PENDING / _WAVES))
    return figures


@contextmanager
def _shop(bench, by_unit, format):
    def start(connection):
        return Armstream(connection, {NAME: _experiment(by_unit)}, schema_registry=registry.url)

    with SchemaRegistry() as registry, started(bench, start, SLOTS) as it, ExitStack() as stack:
        topics = it.connection.topics
        names = topics.decisions, topics.outcomes, topics.dead_letters
        taps = [stack.enter_context(closing(Tap(it, topic))) for topic in names]
        yield _Shop(it, *taps[:2], by_unit, format and orders.writer(format, registry.url), format)
        for tap in taps:
            tap.check_drained()


def _experiment(by_unit, window=_WINDOW):
    return experiment(window=window, by_unit="last" if by_unit else None)


class _Shop:
    """Every context has a unit, which is not its id. Every decision gets one reward."""

    def __init__(self, contestant, decisions, outcomes, by_unit, write, format):
        self._contestant, self._decisions, self._outcomes = contestant, decisions, outcomes
        self._by_unit, self._write = by_unit, write
        self._waves = self._closed = 0
        connection = contestant.connection
        topic = connection.topics.rewards
        if format:
            # Another number of partitions, and other keys, so most orders are relayed.
            topic = orders.make_topic(connection, "orders", SLOTS + 2)
            rewards = {"experiments": [NAME], **orders.FIELDS}
            source = {"topic": topic, "format": format, "where": "status == 'paid'"}
            apply_sources(connection, {"orders": source | {"rewards": rewards}})
        self._contexts, self._rewards = (
            Gate(connection, it) for it in (connection.topics.contexts, topic)
        )

    def play(self, size, hot=()):
        """Rounds per CPU second. Idling until the windows close counts too."""
        contestant, (wave, units) = self._contestant, self._wave(size)
        self._contexts.load(wave.ids, partial(_context, wave, units))
        before = contestant.cpu_seconds()
        self._contexts.open()
        made = {it.id.encode(): it.time for it in map(_read, self._decisions.take(size))}
        rewards = [self._reward(wave, units[at], at, made[wave.ids[at]]) for at in range(size)]
        rewards += [self._reward(wave, _HOT_UNIT, at, it) for at, it in enumerate(hot)]
        self._rewards.load([key for key, _ in rewards], lambda at: rewards[at][1])
        self._rewards.open()
        paid = {it.id.encode(): it.reward for it in map(_read, self._outcomes.take(size))}
        self._closed += size
        contestant.wait_until_learned(self._closed)
        used = contestant.cpu_seconds() - before
        if paid != dict(zip(wave.ids, wave.rewards, strict=True)):
            raise WrongOutput("an outcome does not have its reward")
        return size / used

    def open_for_a_day(self, size, unit=None):
        """Decisions keep the window that they were made under. Returns their times."""
        times = []
        self._set_window("1d")
        for _ in range(_WAVES):
            wave, units = self._wave(size)
            self._contexts.load(wave.ids, partial(_context, wave, [unit] * size if unit else units))
            self._contexts.open()
            times += [_read(it).time for it in self._decisions.take(size)]
        self._set_window(_WINDOW)
        return times

    def bytes_a_decision(self, step):
        before = usage.resident_bytes(self._contestant.process.pid)
        self.open_for_a_day(step)
        check_pending(self._contestant.worker, step * _WAVES)
        grown = usage.resident_bytes(self._contestant.process.pid) - before
        return grown / (step * _WAVES)

    def _set_window(self, window):
        apply_experiments(self._contestant.connection, {NAME: _experiment(self._by_unit, window)})
        time.sleep(TO_SEE_A_CHANGE)

    def _wave(self, size):
        self._waves += 1
        wave = make_wave(self._waves, size)
        return wave, [id[::-1] for id in wave.ids]

    def _reward(self, wave, unit, at, time):
        """Its key and its value. Each has a reward id and a time, as an order has."""
        number, reward = self._waves * 10**7 + at, wave.rewards[at]
        if self._write:
            return b"%d" % number, self._write(orders.order(number, unit.decode(), reward, time))
        field, key = (b"unit", unit) if self._by_unit else (b"id", wave.ids[at])
        fields = field, key, wave.experiments[at], reward, number, time
        return key, b'{"%s":"%s","experiment":"%s","reward":%d,"reward_id":"%d","time":%d}' % fields


def _context(wave, units, at):
    return wave.context(at)[:-1] + b',"unit":"%s"}' % units[at]


def report(figures):
    rates, sizes = figures["rates"], figures["bytes"]
    return table(
        ["Rewards", "Rounds per CPU second", "÷ by id", "Bytes a pending decision"],
        [
            [
                name,
                spread(it),
                ratio(it, rates[BY_ID]),
                number(sizes[name]) if name in sizes else "-",
            ]
            for name, it in rates.items()
        ],
    )
