"""CPU for one round of ranking 3 of 30 arms with features."""

import json
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from armstream.model import Model, Offers
from benchmarks.rankings.players import VowpalWabbit
from benchmarks.rankings.worlds import REPORTED
from testkit.engine import Rig

_WORLD = replace(REPORTED["bilinear"], rounds=4_000, batch=500)


def table():
    engine, alone = _engine()
    figures = {
        "armstream's engine: decode, decide, join, close, learn, publish": engine,
        "armstream's model, deciding for one context": alone,
    }
    for name, positions in {"--ccb_explore_adf": 3, "--cb_explore_adf (one position)": 1}.items():
        bare, whole = _vowpal_wabbit(positions)
        figures[f"Vowpal Wabbit {name}: predict and learn"] = bare
        figures["The same, with parsing" + " " * positions] = whole
    rows = [f"| {name.strip()} | {1e6 * it:,.0f} |" for name, it in figures.items()]
    return "\n".join(["| CPU a round | µs |", "|---|--:|", *rows])


class _Clock:
    seconds = 0.0

    @contextmanager
    def running(self):
        start = time.process_time()
        yield
        self.seconds += time.process_time() - start


class _TimedRig(Rig):
    """Leaves out the rig's own work: making the input, and reading the output as a test would."""

    def __init__(self):
        super().__init__(slots=1)
        self.steps, self.commits = _Clock(), _Clock()

    def run(self, ms=0):
        with self.steps.running():
            super().run(ms)

    def _commit(self, slot, out):
        with self.commits.running():
            super()._commit(slot, out)


def _engine():
    """Every context brings all its arms' features, and there is a snapshot after each batch."""
    rig, rng = _TimedRig(), np.random.default_rng(0)
    rig.apply(**_WORLD.definition() | {"positions": 3, "reward": {"window": "1s"}})
    for turn, batch in enumerate(_WORLD.batches(rng)):
        arms = [{"name": name, "features": it} for name, it in batch.arms.items()]
        for row, features in enumerate(batch.contexts):
            rig.context(f"{turn}-{row}", features=features, arms=arms)
        rig.run()
        for decision in rig.decisions[-len(batch.contexts) :]:
            for place in decision["ranking"]:
                if rng.random() < _WORLD.rate:
                    rig.reward(decision["id"], arm=place["arm"])
        rig.run()
        rig.run(2_000)
    rig.finish()
    if rig.dead_letters or sum(rig.ledger().statuses.values()) != _WORLD.rounds:
        raise RuntimeError("the engine did not finish every round")
    model = Model(rig.catalog.entries["e"].experiment, rig.snapshots.latest["e"].model)
    return (rig.steps.seconds - rig.commits.seconds) / _WORLD.rounds, _alone(model, batch, rng)


def _alone(model, batch, rng):
    features = {name: json.dumps(it).encode() for name, it in batch.arms.items()}
    offered, clock = ([list(features)], (), [features]), _Clock()
    contexts = [json.dumps(it).encode() for it in batch.contexts]
    with clock.running():
        for context in contexts:
            model.draw(Offers(model.encode([context], 0)[0], *offered), 0, rng)
    return clock.seconds / len(contexts)


def _vowpal_wabbit(positions):
    rng, bare, parsing = np.random.default_rng(0), _Clock(), _Clock()
    peer = VowpalWabbit(_WORLD, 0, positions, "--squarecb")

    def call(method, lines):
        with parsing.running():
            examples = peer.workspace.parse(lines)
        with bare.running():
            result = method(examples)
        with parsing.running():
            peer.workspace.finish_example(examples)
        return result

    rounds = peer.lines(next(_WORLD.batches(rng)))
    for lines in rounds:
        drawn = peer.draw(call(peer.workspace.predict, lines))
        rewards = (1.0 * (rng.random(positions) < _WORLD.rate)).tolist()
        call(peer.workspace.learn, peer.labelled(lines, drawn, rewards))
    return bare.seconds / len(rounds), (bare.seconds + parsing.seconds) / len(rounds)
