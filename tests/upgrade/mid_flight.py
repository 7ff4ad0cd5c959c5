"""Stop a cluster in mid-flight, and save its topics with what came of them.

At each release, add a file with `python -m tests.upgrade.mid_flight`. Never change one.
"""

import gzip
import json
from base64 import b64decode, b64encode
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import msgspec

from armstream.admin.changes import plan_change
from armstream.admin.experiments import record_of
from armstream.admin.history import stored_history
from armstream.admin.recorder import Recorder
from armstream.admin.signature import Signature
from armstream.admin.voids import period_of, with_void
from armstream.formats.experiments import RELEARNING_KEY, write_stored
from armstream.formats.history import History
from armstream.formats.stored import pack
from armstream.formats.upgrade import TUNING_HEADER
from armstream.model import Model, Offers
from armstream.results.books.ledger import Stretch
from armstream.results.status import status_of
from armstream.results.trial import try_context
from armstream_schemas import Source, parse_experiment, slot_of
from armstream_schemas.stored_source import StoredSource, source_key
from testkit.engine import START, FedRig
from testkit.relearning import relearn

GOLDEN = Path(__file__).with_name("golden")

_AB = {"arms": ["a", "b"]}
_ABC = {"arms": ["a", "b", "c"]}
_ANY = {"arms": "any"}
_X = {"features": {"x": {"min": 0, "max": 1}}}
_SIZE = {"arm_features": {"size": {"min": 0, "max": 2}}}
_PRICE = {"actions": {"price": {"min": 0, "max": 10}}, "baseline": {"price": 5}}
_SHARES = {"arms": [{"name": "a", "min_share": 0.3, "value": {"off": 5}}, "b"]}
_BY_UNIT = {"by_unit": "last", "combine": "sum", "range": [0, 5]}
EXPERIMENTS = {
    **{name: {**_AB, "policy": name} for name in ("thompson", "ucb", "kl-ucb", "epsilon-greedy")},
    **{name: {**_AB, **_X, "policy": name} for name in ("linucb", "kernel-ucb", "ucb-tree")},
    "continuous": {**_PRICE, **_X},
    "locked-arms": {**_AB, "lock": "1d"},
    "locked-actions": {**_PRICE, "lock": "1d"},
    "early": {**_AB, "reward": {"learn": "early"}, "holdout": 0.3},
    "warm": {**_AB, "half_life": "100d"},
    "tuned-thompson": {**_ABC, "policy": {"name": "thompson", "sharpening": 7}},
    "tuned-kernel-ucb": {**_AB, **_X, "policy": {"name": "kernel-ucb", "thrift": 0.25}},
    "any-arms": _ANY,
    "items": {**_ABC, "per_item": True, "half_life": "100d"},
    "items-with-own-arms": {**_ANY, "per_item": {"forget_after": "300d"}},
    "locked-items": {**_AB, "per_item": True, "lock": "1d"},
    "squarecb": {**_ABC, **_X, "policy": "squarecb"},
    "arm-features": {**_ANY, **_X, **_SIZE},
    "ranking": {**_ANY, **_X, **_SIZE, "positions": 2, "holdout": 0.3, "holdout_group": "all"},
    "declared-ranking": {**_ABC, "positions": 2},
    "by-unit": {**_AB, "reward": _BY_UNIT},
    "sourced": {**_AB, "reward": _BY_UNIT, "keep_features": "declared"},
    "concluded": {**_AB, **_X},
    "guarded": {**_AB, "holdout": 0.4, "metrics": {"cost": {"weight": 0.5, "guard": 0.5}}},
    "limited": {**_SHARES, **_X, "metrics": {"cost": {"at_most": 100, "per": "4w"}}},
    "rollout": {**_AB, "rollout": 0.6, "holdout": 0.3, "goal": "winner"},
    "vector": {**_AB, "features": {"v": {"vector": 40}}},
    "items-with-features": {**_AB, **_X, "per_item": True},
    "locked-ranking": {**_ABC, "positions": 2, "lock": "1d"},
    "grown": {**_AB, "features": {"aisle": ["books", "games"]}},
    "voided": {**_AB, "holdout": 0.3},
    "relearned": {**_AB, **_X, "per_item": True},
    "relearning": {**_AB, **_X},
}
_ORDERS = {
    "topic": "orders",
    "rewards": {"experiments": ["sourced"], "unit": "unit", "reward": "reward"},
}
_CONCLUSION = {"winner": "b", "time": "2027-01-15T08:30:00Z"}
_UNITS = ("u0", "u1", "u2", "u3")
_SLOTS = 2


def stop_in_mid_flight():
    """Closed and pending decisions, locks, and records that are not yet read or learned."""
    rig = FedRig(["sourced"], slots=_SLOTS)
    rig.definitions = []
    for name, definition in EXPERIMENTS.items():
        _define(rig, name, definition)
    source = StoredSource(msgspec.convert(_ORDERS, Source), epoch=1, starts=[0] * 5)
    _publish(rig, source_key("orders"), msgspec.json.encode(source), None)
    first, second = Stretch(0, 0, 3, 7), Stretch(0, 0, 2, 8)
    _send_history(rig, [], [first], ["a", "b", "b"], [0.0, 1.0, 0.5])
    for ids in range(8), range(8, 16):
        _play(rig, ids)
        rig.run(700_000)
    for _ in EXPERIMENTS:
        rig.run(10_000)
    _define(rig, "concluded", EXPERIMENTS["concluded"] | {"concluded": _CONCLUSION})
    _change(rig, "grown", features={"aisle": ["books", "games", "toys"]})
    _play(rig, range(16, 20))
    _repair(rig)
    _send_history(rig, [first], [first, second], ["a", "b"], [0.25, 1.0])
    _reward(rig, 17, 0.75)
    for name in _locked(rig):
        for unit in _UNITS:
            rig.context(f"relayed-{unit}", name, unit=unit, item="i0", partition=0)
    rig.step(0, topics=("contexts", "rewards", "orders"))
    return rig


def carry_on(rig):
    """Finish the work with no random draw, and describe the result in plain values."""
    written = len(rig.outcomes)
    _reward(rig, 19, 0.5)
    if "sourced" in rig.catalog.entries:
        rig.order({"unit": "u1", "reward": 0.75, "reward_id": "order-17"}, partition=3)
    for name in _locked(rig):
        for unit in _UNITS:
            rig.context(f"later-{unit}", name, unit=unit, item="i0")
    rig.finish()
    assert rig.dead_letters == []
    return {name: _result(rig, name, rig.outcomes[written:]) for name in rig.catalog.entries}


def save(rig):
    def text(data):
        return None if data is None else b64encode(data).decode()

    return {
        "now": rig.now,
        "definitions": [
            [text(key), text(value), {name: text(header) for name, header in headers or ()}]
            for key, value, headers in rig.definitions
        ],
        "lineages": {name: rig.catalog.lineage(name) for name in rig.catalog.entries},
        "policies": {name: entry.experiment.policy for name, entry in rig.catalog.entries.items()},
        "records": [
            [record.topic, record.partition, record.timestamp, text(record.key), text(record.value)]
            for log in rig.logs.values()
            for record in log
        ],
    }


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def reopen(saved):
    def data(texts):
        return [None if text is None else b64decode(text) for text in texts]

    rig = FedRig(["sourced"], slots=_SLOTS)
    rig.now = saved["now"]
    # The file of 0.1.0 has each experiment as a mapping, and later ones have the records.
    for name, experiment in saved.get("experiments", {}).items():
        assert rig.catalog.apply(name.encode(), json.dumps(experiment).encode()) is None
    for key, value, headers in saved.get("definitions", ()):
        # The file of 0.2.0 has the value of its one header, and later ones have a mapping.
        headers = {TUNING_HEADER: headers} if isinstance(headers, str) else headers or {}
        named = list(zip(headers, data(headers.values()), strict=True))
        assert rig.catalog.apply(*data([key, value]), named) is None
    for topic, partition, timestamp, *texts in saved["records"]:
        key, value = data(texts)
        rig._append(topic, partition, key, value, timestamp)
        if topic == "policies":
            rig.snapshots.apply(key, value)
    # A reward for a ranking names an arm, which is looked up among these.
    rig.decisions = saved.get("decisions", [])
    for slot in range(_SLOTS):
        rig.restore(slot)
    return rig


def _define(rig, name, definition):
    experiment = parse_experiment(name, definition | {"epoch": 1})
    _publish(rig, name.encode(), *write_stored(experiment, frozenset(definition)))


def _planned(rig, name, **changes):
    old, new = rig.catalog.entries[name].experiment, EXPERIMENTS[name] | changes
    change = plan_change(
        name, old, parse_experiment(name, new), reset=False, new_epoch=2, relearning=1
    )
    return change.experiment


def _change(rig, name, **changes):
    """Apply a change as the command does, with its entries in the history."""
    record = record_of(name, _planned(rig, name, **changes), frozenset(EXPERIMENTS[name]))
    recorder = Recorder(rig.catalog, Signature("release", "a message"), lambda _: None)
    for write in chain(*recorder.prepare([record])):
        _publish(rig, *write[:3])
    for write in recorder.finish():
        _publish(rig, *write[:3])


def _repair(rig):
    """Void and relearn while decisions are pending, and leave one relearning just announced."""
    voided = with_void(rig.catalog.entries["voided"].experiment, period_of(START, START + 1))
    wider = {"features": {"x": {"min": 0, "max": 2}}}
    for name, after in ("voided", voided), ("relearned", _planned(rig, "relearned", **wider)):
        relearn(rig, after, name)
        experiment = rig.catalog.entries[name].experiment
        _publish(rig, name.encode(), *write_stored(experiment, frozenset(EXPERIMENTS[name])))
    _publish(rig, RELEARNING_KEY + b"relearning", str(rig.now).encode(), None)


def _publish(rig, *record):
    assert rig.catalog.apply(*record) is None
    rig.definitions.append(record)


def _locked(rig):
    return [name for name, entry in rig.catalog.entries.items() if entry.experiment.lock]


def _context(experiment, id):
    context = {"features": {"x": id / 20}, "unit": _UNITS[id % len(_UNITS)]}
    if "v" in experiment.features:
        context["features"] = {"v": [(id * place) % 7 / 7 for place in range(40)]}
    if "aisle" in experiment.features:
        context["features"] = {"aisle": ["books", "games", "toys"][id % 3]}
    if experiment.per_item:
        context["item"] = "i0" if experiment.lock else f"i{id % 3}"
    if experiment.any_arms:
        arms = enumerate("abc")
        context["arms"] = [{"name": arm, "features": {"size": size}} for size, arm in arms]
    return context


def _play(rig, ids):
    """Decide, and reward the even ids."""
    for name, entry in rig.catalog.entries.items():
        for id in ids:
            rig.context(id, name, **_context(entry.experiment, id))
    rig.run()
    for id in ids[::2]:
        _reward(rig, id, id / 20)
    rig.run()


def _reward(rig, id, reward):
    unit = _UNITS[id % len(_UNITS)]
    for name, entry in rig.catalog.entries.items():
        if name == "sourced":
            rig.order({"unit": unit, "reward": reward, "reward_id": f"order-{id}"}, id % 5)
        elif name == "by-unit":
            rig.reward_unit(unit, reward, name)
        elif entry.experiment.positions > 1:
            [made] = (
                decision
                for decision in rig.decisions
                if (decision["experiment"], decision["id"]) == (name, str(id))
            )
            rig.reward(id, reward, name, arm=made["ranking"][id % 4 // 2]["arm"])
        elif entry.experiment.metrics:
            rig.reward(id, reward / 2, name, metrics={"cost": 0.25})
        else:
            rig.reward(id, reward, name)


def _send_history(rig, before, after, arms, rewards):
    times = [rig.now] * len(arms)
    part = History("warm", rig.catalog.lineage("warm"), before, after, arms, rewards, times)
    rig.send("updates", pack(part), partition=slot_of(b"warm", _SLOTS))


def _result(rig, name, outcomes):
    entry, snapshot, ledger = (
        rig.catalog.entries[name],
        rig.snapshots.latest[name],
        rig.ledger(name),
    )
    experiment, outcomes = entry.experiment, [row for row in outcomes if row["experiment"] == name]
    prospects = [try_context(entry, snapshot, _context(experiment, id), rig.now) for id in (2, 18)]
    status = status_of(name, experiment, snapshot, rig.now)
    fields = "arm", "action", "reason", "reward"
    return {
        "predictions": []
        if experiment.needs_offers or name == "squarecb"
        else _predictions(rig, name),
        "prospects": [
            figure or 0.0
            for by_arm in prospects
            for prospect in sorted(by_arm, key=lambda prospect: str(prospect.arm))
            for figure in (prospect.probability, prospect.reward)
        ],
        "totals": [
            total
            for _, arm in sorted(ledger.arms.items())
            for total in (arm.pulls, arm.outcomes, arm.reward_sum, arm.count)
        ],
        "shown_outcomes": [arm.outcomes for arm in sorted(status.arms, key=lambda arm: arm.name)],
        "taught_rows": ledger.taught_rows,
        "lift_outcomes": sum(ledger.holdout.counts) if ledger.holdout else 0,
        "items": len(snapshot.items),
        "fates": ledger.fates,
        "set_aside": [ledger.excluded, ledger.voided],
        "spent": [spend.spent for spend in snapshot.spends],
        "metrics": [
            arm.sent for arms in ledger.metrics.values() for _, arm in sorted(arms.items())
        ],
        "history": [kept.revision.message or "" for kept in stored_history(rig.catalog, name)],
        "outcomes": sorted([row["id"], *map(row.get, fields)] for row in outcomes),
        "rankings": sorted([row["id"], row["ranking"]] for row in outcomes if "ranking" in row),
    }


def _predictions(rig, name):
    model = Model(rig.catalog.entries[name].experiment, rig.snapshots.latest[name].model)
    x, _ = model.encode([b'{"x": 0.1}', b'{"x": 0.9}'] * 2, rig.now)
    if model.experiment.actions:
        return model.predict_actions(x, [[2.0], [2.0], [8.0], [8.0]]).tolist()
    return model.predict(Offers(x), rig.now).ravel().tolist()


if __name__ == "__main__":
    stopped = stop_in_mid_flight()
    saved = save(stopped) | {"decisions": stopped.decisions[:]} | {"results": carry_on(stopped)}
    with (GOLDEN / f"{version('armstream')}.json.gz").open("xb") as file:
        file.write(gzip.compress(json.dumps(saved).encode(), mtime=0))
