"""Seeded decisions of every policy and shape, as a worker and as a local client make them.

`python -m tests.upgrade.seeded` adds the cases that the file lacks. A change that alters a
recorded case changes what users are served, so it needs a reason in the changelog.
"""

import gzip
import json
from pathlib import Path

import numpy as np

from armstream.decide.columns import Contexts
from armstream.decide.decide import decide
from armstream.decide.reading import read_context
from armstream.decide.store import ModelStore
from testkit.engine import Rig

RECORDED = Path(__file__).with_name("seeded.json.gz")

_RATES = {"a": 0.2, "b": 0.6, "c": 0.4, "d": 0.3}
_ARMS = {"arms": list(_RATES)}
_ANY = {"arms": "any"}
_FEATURES = {"features": {"x": {"min": 0, "max": 1}, "device": ["phone", "desktop"]}}
_SIZE = {"arm_features": {"size": {"min": 0, "max": 3}}}
_PRICE = {"actions": {"price": {"min": 0, "max": 10}}, "baseline": {"price": 5}}
CASES = {
    **{name: {**_ARMS, "policy": name} for name in ("thompson", "ucb", "kl-ucb", "epsilon-greedy")},
    **{
        name: {**_ARMS, **_FEATURES, "policy": name}
        for name in ("linucb", "kernel-ucb", "ucb-tree", "squarecb")
    },
    "half-life": {**_ARMS, "half_life": "30s", "holdout": 0.2},
    "early": {**_ARMS, "reward": {"window": "10s", "learn": "early"}},
    "actions": {**_PRICE, **_FEATURES},
    "any-arms": _ANY,
    "items": {**_ARMS, "per_item": True},
    "items-with-own-arms": {**_ANY, "per_item": True, "half_life": "30s"},
    "arm-features": {**_ANY, **_FEATURES, **_SIZE},
    "ranking": {**_ANY, **_FEATURES, **_SIZE, "positions": 3},
    "declared-ranking": {**_ARMS, "positions": 2, "holdout": 0.2},
}
_BATCHES, _BATCH = 10, 20


def play(case):
    """Each decision as a list of arms and a list of numbers, which are mostly probabilities."""
    rig, rng = Rig(1), np.random.default_rng(1)
    rig.apply(**{"reward": {"window": "10s"}} | CASES[case])
    entry = rig.catalog.entries["e"]
    for batch in range(_BATCHES):
        for row in range(_BATCH):
            # Every second batch offers only some of the arms.
            rig.send("contexts", _context(entry.experiment, f"{batch}-{row}", batch % 2, rng))
        rig.run()
        for decision in rig.decisions[-_BATCH:]:
            _reward(rig, decision, rng)
        rig.run(6_000)
    made = [_choice(decision) for decision in rig.decisions]
    loaded = ModelStore(rig.catalog, rig.snapshots).get(entry)
    for row in range(_BATCH):
        context = json.dumps(_context(entry.experiment, f"local-{row}", row % 2, rng)).encode()
        local = decide(entry, Contexts.of([read_context(context)]), loaded.model, rig.now, crowd=64)
        lower = local.rankings[0][1:] if local.rankings else []
        numbers = [*(local.actions[0] or {}).values(), *local.probabilities]
        arms = local.arms + [placement.arm for placement in lower]
        made.append([arms, numbers + [placement.probability for placement in lower]])
    return made


def _context(experiment, id, is_limited, rng):
    features = {"x": rng.random(), "device": ["phone", "desktop"][rng.integers(2)]}
    context = {"id": id, "experiment": "e", "features": features, "item": f"i{rng.integers(3)}"}
    sizes = rng.permutation(len(_RATES))[: rng.integers(1, 5) if is_limited else None].tolist()
    if experiment.any_arms or (is_limited and experiment.arms):
        context["arms"] = [{"name": "abcd"[size], "features": {"size": size}} for size in sizes]
    return context


def _reward(rig, decision, rng):
    if action := decision.get("action"):
        rig.reward(decision["id"], action["price"] / 10 * (10 * rng.random() > action["price"]))
    elif ranking := decision.get("ranking"):
        for position, placement in enumerate(ranking, 1):
            if rng.random() < _RATES[placement["arm"]] / position:
                rig.reward(decision["id"], arm=placement["arm"])
    elif rng.random() < _RATES[decision["arm"]]:
        rig.reward(decision["id"])


def _choice(decision):
    if action := decision.get("action"):
        return [[""], [action["price"], decision["density"]]]
    placements = decision.get("ranking") or [decision]
    return [[placed["arm"] for placed in placements], [p["probability"] for p in placements]]


def recorded():
    return json.loads(gzip.decompress(RECORDED.read_bytes())) if RECORDED.exists() else {}


if __name__ == "__main__":
    cases = {case: play(case) for case in CASES} | recorded()
    RECORDED.write_bytes(gzip.compress(json.dumps(cases).encode(), mtime=0))
