"""Stop a cluster in mid-flight, and save its topics with what came of them.

At each release, add a file with `python -m tests.upgrade.mid_flight`. Never change one.
"""

import gzip
import json
from base64 import b64decode, b64encode
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np

from armstream.formats.history import History
from armstream.formats.stored import pack
from armstream.model.model import Model
from armstream.results.books.ledger import Stretch
from armstream_schemas import slot_of
from testkit.engine import Rig

GOLDEN = Path(__file__).with_name("golden")

_AB = {"arms": ["a", "b"]}
_X = {"features": {"x": {"min": 0, "max": 1}}}
_PRICE = {"actions": {"price": {"min": 0, "max": 10}}, "baseline": {"price": 5}}
EXPERIMENTS = {
    **{it: {**_AB, "policy": it} for it in ("thompson", "ucb", "kl-ucb", "epsilon-greedy")},
    **{it: {**_AB, **_X, "policy": it} for it in ("linucb", "kernel-ucb", "ucb-tree")},
    "continuous": {**_PRICE, **_X},
    "locked-arms": {**_AB, "lock": "1d"},
    "locked-actions": {**_PRICE, "lock": "1d"},
    "early": {**_AB, "reward": {"learn": "early"}, "holdout": 0.3},
    "warm": {**_AB, "half_life": "100d"},
}
_LOCKED = ("locked-arms", "locked-actions")
_UNITS = ("u0", "u1", "u2", "u3")
_SLOTS = 2


def stop_in_mid_flight():
    """Closed and pending decisions, locks, and records that are not yet read or learned."""
    rig = Rig(_SLOTS)
    for name, definition in EXPERIMENTS.items():
        rig.apply(name, **definition)
    first, second = Stretch(0, 0, 3, 7), Stretch(0, 0, 2, 8)
    _send_history(rig, [], [first], ["a", "b", "b"], [0.0, 1.0, 0.5])
    for ids in range(8), range(8, 16):
        _play(rig, ids)
        rig.run(700_000)
    for _ in EXPERIMENTS:
        rig.run(10_000)
    _play(rig, range(16, 20))
    _send_history(rig, [first], [first, second], ["a", "b"], [0.25, 1.0])
    for name in EXPERIMENTS:
        rig.reward(17, 0.75, name)
    for name in _LOCKED:
        for unit in _UNITS:
            rig.context(f"relayed-{unit}", name, unit=unit, partition=0)
    rig.step(0, topics=("contexts", "rewards"))
    return rig


def carry_on(rig):
    """Finish the work with no random draw, and describe the result in plain values."""
    written = len(rig.outcomes)
    for name in EXPERIMENTS:
        rig.reward(19, 0.5, name)
    for name in _LOCKED:
        for unit in _UNITS:
            rig.context(f"later-{unit}", name, unit=unit)
    rig.finish()
    assert rig.dead_letters == []
    return {name: _result(rig, name, rig.outcomes[written:]) for name in EXPERIMENTS}


def save(rig):
    def text(data):
        return None if data is None else b64encode(data).decode()

    entries = rig.catalog.entries
    return {
        "now": rig.now,
        "experiments": {name: msgspec.to_builtins(it.experiment) for name, it in entries.items()},
        "lineages": {name: rig.catalog.lineage(name) for name in entries},
        "records": [
            [it.topic, it.partition, it.timestamp, text(it.key), text(it.value)]
            for log in rig.logs.values()
            for it in log
        ],
    }


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def reopen(saved):
    rig = Rig(_SLOTS)
    rig.now = saved["now"]
    for name, experiment in saved["experiments"].items():
        assert rig.catalog.apply(name.encode(), json.dumps(experiment).encode()) is None
    for topic, partition, timestamp, *data in saved["records"]:
        key, value = (None if it is None else b64decode(it) for it in data)
        rig._append(topic, partition, key, value, timestamp)
        if topic == "policies":
            rig.snapshots.apply(key, value)
    for slot in range(_SLOTS):
        rig.restore(slot)
    return rig


def _play(rig, ids):
    """Decide, and reward the even ids."""
    for name in EXPERIMENTS:
        for id in ids:
            rig.context(id, name, features={"x": id / 20}, unit=_UNITS[id % len(_UNITS)])
            if id % 2 == 0:
                rig.reward(id, id / 20, name)
    rig.run()


def _send_history(rig, before, after, arms, rewards):
    times = [rig.now] * len(arms)
    part = History("warm", rig.catalog.lineage("warm"), before, after, arms, rewards, times)
    rig.send("updates", pack(part), partition=slot_of(b"warm", _SLOTS))


def _result(rig, name, outcomes):
    model = Model(rig.catalog.entries[name].experiment, rig.snapshots.latest[name].model)
    x, _ = model.encode([b'{"x": 0.1}', b'{"x": 0.9}'] * 2, rig.now)
    ledger = rig.ledger(name)
    fields = "arm", "action", "reason", "reward"
    return {
        "predictions": model.predict(x, np.array([[2.0], [2.0], [8.0], [8.0]])).ravel().tolist(),
        "totals": [
            total
            for _, arm in sorted(ledger.arms.items())
            for total in (arm.pulls, arm.outcomes, arm.reward_sum, arm.count)
        ],
        "taught_rows": ledger.taught_rows,
        "lift_outcomes": sum(ledger.holdout.counts) if ledger.holdout else 0,
        "outcomes": sorted(
            [it["id"], *map(it.get, fields)] for it in outcomes if it["experiment"] == name
        ),
    }


if __name__ == "__main__":
    stopped = stop_in_mid_flight()
    saved = save(stopped) | {"results": carry_on(stopped)}
    with (GOLDEN / f"{version('armstream')}.json.gz").open("xb") as file:
        file.write(gzip.compress(json.dumps(saved).encode(), mtime=0))
