"""What live items cost one worker's engine: CPU, memory, and bytes on `policies`. No broker."""

import gc
import os
import resource
import time
from typing import NamedTuple

import msgspec
import numpy as np

from armstream.engine.ingest.intake import Intake
from armstream.engine.learn.trainer import Trainer
from armstream.formats.records import Batch, Record
from armstream.formats.snapshots import item_record, part_key, split
from armstream.model import Shown
from benchmarks.speed.usage import resident_bytes
from testkit.engine import INPUTS, Rig

ARMS = ["lowest", "low", "list", "high", "highest"]
_STEP_MS, _ROUNDS_IN_A_STEP = 100, 2_000
_WARM_STEPS, _STEPS = 20, 40
_FILLED_AT_ONCE = 2_000


class Cost(NamedTuple):
    microseconds: float
    published_bytes_a_second: float
    resident_bytes: int
    peak_bytes: int


def measure(items, skew):
    """20,000 rounds a second, over so many live items; with none, plain `thompson`."""
    gc.set_threshold(100_000, 20, 100)
    rig, rng = Rig(1), np.random.default_rng(0)
    rig.apply(arms=ARMS, per_item=items > 0, reward={"window": "1s"})
    for record in filled(rig.catalog.entries["e"], items, rig.now):
        rig.snapshots.apply(*record)
    rig.restore(0)
    slot, read = rig.slots[0], {(topic, 0): 0 for topic in INPUTS}
    updates, seconds, published = [], 0.0, 0
    for step in range(-_WARM_STEPS, _STEPS):
        rig.now += _STEP_MS
        events = _traffic(step, items, skew, rng) | {"updates": updates}
        batch = Batch()
        for topic, values in events.items():
            numbered = enumerate(values, read[topic, 0])
            setattr(batch, topic, [Record(topic, 0, at, rig.now, None, it) for at, it in numbered])
            read[topic, 0] += len(values)
        rig.watermarks.observe(rig.now, dict(read), dict(read))
        started, watermark = time.process_time(), rig.watermarks.current
        out = slot.step(Intake(batch, rig.now), read, rig.now, watermark, rig.budget)
        updates = [value for _, value in out.updates()[0]]
        for record in out.policies:
            rig.snapshots.apply(*record)
        if step >= 0:
            assert len(out.outcomes) == _ROUNDS_IN_A_STEP == len(out.decisions)
            seconds += time.process_time() - started
            published += sum(len(key) + len(value or b"") for key, value in out.policies)
    assert len(rig.snapshots.latest["e"].items) == items
    return Cost(
        1e6 * seconds / (_STEPS * _ROUNDS_IN_A_STEP),
        published / (_STEPS * _STEP_MS / 1000),
        resident_bytes(os.getpid()),
        1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )


def _traffic(step, items, skew, rng):
    points = rng.random(_ROUNDS_IN_A_STEP)
    picked = (items**points - 1 if skew == "Zipf" else items * points).astype(int).tolist()
    contexts = [{"id": f"{step}-{at}", "experiment": "e"} for at in range(len(picked))]
    rewards = [{**it, "reward": 1} for it in contexts[::20]]
    if items:
        contexts = [it | {"item": f"sku-{n}"} for it, n in zip(contexts, picked, strict=True)]
    encode = msgspec.json.encode
    return {"contexts": list(map(encode, contexts)), "rewards": list(map(encode, rewards))}


def filled(entry, items, now):
    """The records of `policies` once every arm of so many items has had an outcome."""
    trainer, rng, arms = Trainer(entry, None), np.random.default_rng(0), entry.experiment.arm_names
    for start in range(0, items, _FILLED_AT_ONCE):
        names = [f"sku-{n}" for n in range(start, min(start + _FILLED_AT_ONCE, items))]
        count = len(names) * len(arms)
        x, rewards = np.zeros((count, 0), np.float32), 1.0 * (rng.random(count) < 0.05)
        of = [name for name in names for _ in arms]
        trainer.model.learn(
            Shown.of(
                trainer.model.experiment, arms * len(names), x, rewards, [now] * count, items=of
            )
        )
        snapshot, rows = trainer.snapshot(now)
        yield from (item_record(entry.name, snapshot.lineage, *it) for it in rows.items())
        yield from ((part_key(entry.name, at), part) for at, part in enumerate(split(snapshot)))
        trainer.confirm(snapshot)
