"""The engine with lists for topics and a clock that the test moves: no Kafka, no waiting."""

import json
from collections import Counter, defaultdict

import msgspec
import numpy as np

from armstream.decide.catalog import Catalog
from armstream.engine.budget import Budget
from armstream.engine.ingest.intake import Intake
from armstream.engine.join.watermark import SourceMarks, Watermarks
from armstream.engine.shared import Shared
from armstream.engine.slot import Slot
from armstream.formats.records import Batch, Record, Refused, Sourced
from armstream.formats.snapshots import Snapshots, read_key
from armstream.formats.stored import unpack
from armstream.results.books.ledger import Ledger
from armstream_schemas import Topics, parse_experiment, slot_of

TOPICS = Topics(*Topics._fields)
INPUTS = ("contexts", "rewards", "relay", "updates")
START = 1_800_000_000_000
KAFKA_RECORD_BYTES = 1_000_000


class Rig:
    """Slots that each stand for a worker of their own."""

    def __init__(self, slots=3, *, reward_partitions=None, max_pending=10**6, max_waiting=10**6):
        self.now = START
        self.count = slots
        self.partitions = dict.fromkeys(INPUTS, slots) | {"rewards": reward_partitions or slots}
        self.logs = defaultdict(list)
        self.decisions, self.outcomes, self.dead_letters = [], [], []
        # The outcomes as they were written, and the time of the latest relearning.
        self.outcome_records, self.announced = [], 0
        self.counts = Counter()
        self.transactions = 0
        self.budget = Budget()
        self.catalog, self.snapshots = Catalog(), Snapshots()
        self.watermarks = Watermarks(TOPICS)
        self._caps = max_pending, max_waiting
        self._rng = np.random.default_rng(0)
        self.slots, self._read, self._committed = {}, {}, {}
        for slot in range(slots):
            self.restore(slot)

    def apply(self, name="e", epoch=1, **definition):
        experiment = parse_experiment(name, {**definition, "epoch": epoch})
        assert self.catalog.apply(name.encode(), msgspec.json.encode(experiment)) is None

    def delete(self, name="e"):
        self.catalog.apply(name.encode(), None)

    def send(self, topic, event, *, partition=None, timestamp=None):
        """Append an event (a dict) or any bytes; by default where Java would put its id."""
        key = None
        if isinstance(event, dict):
            key, event = str(event.get("id")).encode(), json.dumps(event).encode()
        if partition is None:
            partition = slot_of(key or b"", self.partitions[topic])
        return self._append(topic, partition, key, event, timestamp)

    def context(self, id, experiment="e", *, partition=None, timestamp=None, **fields):
        event = {"id": id, "experiment": experiment, **fields}
        return self.send("contexts", event, partition=partition, timestamp=timestamp)

    def reward(self, id, reward=1, experiment="e", *, partition=None, timestamp=None, **fields):
        event = {"id": id, "experiment": experiment, "reward": reward, **fields}
        return self.send("rewards", event, partition=partition, timestamp=timestamp)

    def reward_unit(
        self, unit, reward=1, experiment="e", *, partition=None, timestamp=None, **fields
    ):
        event = {"unit": unit, "experiment": experiment, "reward": reward, **fields}
        return self.send("rewards", event, partition=partition, timestamp=timestamp)

    def restore(self, slot):
        """Drop a slot's memory, and build it again from its changelog."""
        shared = Shared(self.count, *self._caps, self.catalog, self.snapshots, self._rng)
        self.slots[slot] = Slot(slot, TOPICS, shared, self.stored("state", slot))
        self._committed[slot] = self.slots[slot].offsets
        own = [
            (topic, p) for topic, n in self.partitions.items() for p in range(slot, n, self.count)
        ]
        self._read[slot] = dict.fromkeys(own, 0) | self._committed[slot]

    def stored(self, topic, slot):
        """What compaction would leave of a partition."""
        latest = {record.key: record.value for record in self.logs[topic, slot]}
        return {key: value for key, value in latest.items() if value is not None}

    def step(self, slot, *, most=None, topics=None, abort=False):
        """Run one batch of up to `most` records a partition. Returns the batch."""
        batch, read = Batch(), self._read[slot]
        for at in [at for at in read if topics is None or at[0] in topics]:
            records = self.logs[at][read[at] :][:most]
            self._take(batch, at[0], records)
            read[at] += len(records)
        watermark = self.watermarks.current
        if batch or self.slots[slot].has_work(read, self.now, watermark):
            out = self.slots[slot].step(
                Intake(batch, self.now), read, self.now, watermark, self.budget
            )
            if abort:
                self.restore(slot)
            else:
                self._commit(slot, out)
        return batch

    def tick(self):
        """Let the watermark look at the topics."""
        read = {at: offset for slot in self._committed.values() for at, offset in slot.items()}
        ends = {at: len(log) for at, log in self.logs.items()}
        self._observe(ends, read)

    def run(self, ms=0, *, slots=None):
        """Move the clock, then step the slots until none has anything to write."""
        self.now += ms
        quiet = 0
        while quiet < 4:
            before = self.transactions
            self.tick()
            for slot in range(self.count) if slots is None else slots:
                self.step(slot)
            quiet = quiet + 1 if self.transactions == before else 0

    def finish(self):
        """Close every window and wait, and let the learners save all that they know."""
        for ms in (0, 10**9, *[10_000] * (2 + len(self.catalog.entries) // 5)):
            self.run(ms)

    def ledger(self, name="e"):
        return unpack(self.snapshots.latest[name].ledger, Ledger)

    def _take(self, batch, topic, records):
        getattr(batch, topic).extend(records)

    def _observe(self, ends, read):
        self.watermarks.observe(self.now, ends, read)

    def _commit(self, slot, out):
        writes = {("state", slot): out.state, ("policies", slot): out.policies}
        writes |= {("relay", to): records for to, records in out.relayed().items()}
        writes |= {("updates", to): records for to, records in out.updates().items()}
        for at, records in writes.items():
            for key, value in records:
                self._append(*at, key, value)
        for key, value in out.policies:
            self.snapshots.apply(key, value)
        for name in {read_key(key)[0] for key, _ in out.policies}:
            self.catalog.follow_stops(name, self.snapshots.latest.get(name))
        for topic in ("decisions", "outcomes", "dead_letters"):
            writes[topic] = getattr(out, topic)
            getattr(self, topic).extend(json.loads(value) for _, value in writes[topic])
        self.outcome_records += [value for _, value in out.outcomes]
        for records in writes.values():
            assert all(len(k or b"") + len(v or b"") < KAFKA_RECORD_BYTES for k, v in records)
        self.counts.update(out.counts)
        self.transactions += any(writes.values())
        self._committed[slot] = self.slots[slot].offsets

    def _append(self, topic, partition, key, value, timestamp=None):
        log = self.logs[topic, partition]
        log.append(Record(topic, partition, len(log), timestamp or self.now, key, value))
        return log[-1]


class FedRig(Rig):
    """With a source `orders` of rewards for some experiments, on a topic of five partitions.

    An order is a reward without its experiment, or else "cancelled", or "unmappable".
    """

    def __init__(self, experiments, **options):
        super().__init__(**options)
        self._fed, self._marks = experiments, SourceMarks("orders")
        self.catalog.feeds = dict.fromkeys(experiments, ("orders",))
        self.partitions["orders"] = 5
        for slot in range(self.count):
            self.restore(slot)

    def order(self, order, partition):
        return self._append("orders", partition, None, json.dumps(order).encode())

    def _take(self, batch, topic, records):
        if topic != "orders":
            return super()._take(batch, topic, records)
        for name in self._fed if records else ():
            batch.sourced.append(sourced := Sourced(topic, name))
            for record in records:
                order, mapped = (
                    json.loads(record.value),
                    msgspec.structs.replace(record, source=topic),
                )
                if order == "cancelled":
                    sourced.filtered += 1
                elif order == "unmappable":
                    sourced.refused.append((mapped, Refused("malformed", "no amount")))
                else:
                    mapped.value = json.dumps(order | {"experiment": name}).encode()
                    sourced.rewards.append(mapped)

    def _observe(self, ends, read):
        self._marks.observe(self.now, ends, read)
        self.watermarks.observe(self.now, ends, read, {"orders": (self._marks.time, 1)})
