"""Falls, returns, silent feeds and new categories, in any order with crashes.

The published model must equal one that never stopped.
"""

import random

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from armstream.admin.changes import plan_change
from armstream.engine.learn.trainer import learn_from
from armstream.formats.updates import read_update
from armstream.model import Model, Offers
from armstream_schemas import parse_experiment
from testkit.engine import Rig

SLOTS = 2
WORLDS = {
    "steady": {"a": 0.8, "b": 0.5},
    "outage": {"a": 0.0, "b": 0.5},
    "half lost": {"a": 0.4, "b": 0.25},
    "silent": {"a": 0.0, "b": 0.0},
}
slots = st.integers(0, SLOTS - 1)


class MovingWorld(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig, self.luck = Rig(SLOTS), random.Random(0)
        self.rig.apply(
            arms=["a", "b"], reward={"window": "1s", "grace": "0ms"}, min_exploration=0.4
        )
        self.experiment = self.rig.catalog.entries["e"].experiment
        self.sent = 0

    @initialize(first=st.sampled_from(["outage", "silent"]))
    def start(self, first):
        for world in ("steady", "steady", "steady", first, first):
            self.traffic(world, 200)
            self.close_windows()
        assert self.published().changes

    def published(self):
        snapshot = self.rig.snapshots.latest.get("e")
        return Model(self.experiment, snapshot and snapshot.model)

    @rule(world=st.sampled_from(list(WORLDS)), count=st.sampled_from([1, 20, 200]))
    def traffic(self, world, count):
        """Each decision has the probability that a local client would take from the snapshot."""
        rig, model = self.settled(), self.published()
        [chances] = model.probabilities(Offers(model.encode([None], rig.now)[0]), rig.now)
        for id in range(self.sent, self.sent + count):
            rig.context(id)
        rig.run()
        for decision in rig.decisions[self.sent :]:
            assert decision["probability"] == pytest.approx(chances["ab".index(decision["arm"])])
            if self.luck.random() < WORLDS[world][decision["arm"]]:
                rig.reward(decision["id"])
        self.sent += count

    def settled(self):
        self.rig.run()
        return self.rig

    @rule()
    def close_windows(self):
        for ms in (0, 1_500, 500):
            self.rig.run(ms)

    @rule(slot=slots, most=st.sampled_from([1, None]), abort=st.booleans())
    def step(self, slot, most, abort):
        self.rig.now += 700
        self.rig.tick()
        self.rig.step(slot, most=most, abort=abort)

    @rule(slot=slots)
    def crash_and_restore(self, slot):
        self.rig.restore(slot)

    def teardown(self):
        self.rig.finish()
        never_stopped = Model(self.experiment)
        for slot in range(SLOTS):
            for record in self.rig.logs["updates", slot]:
                learn_from(read_update(record.value), never_stopped)
        assert len(self.rig.outcomes) == self.sent
        assert self.published().dump() == never_stopped.dump()


class GrowingShop(RuleBasedStateMachine):
    """Aisles are declared while decisions are pending, and shoppers visit undeclared ones too."""

    AISLES = ("books", "games", "toys", "tools", "pets")

    @initialize(policy=st.sampled_from(["linucb", "squarecb"]))
    def start(self, policy):
        self.rig, self.luck = Rig(SLOTS), random.Random(0)
        self.policy, self.experiment, self.listed, self.sent = policy, None, 0, []
        self.add_category()
        self.traffic(20)
        self.add_category()

    @rule()
    def add_category(self):
        self.rig.run()
        self.listed += 1
        definition = {
            "arms": ["a", "b"],
            "features": {"aisle": sorted(self.AISLES[: self.listed])},
            "policy": self.policy,
            "reward": {"window": "1s", "grace": "0ms"},
            "holdout": 0.2,
            "lock": "1w",
        }
        new = parse_experiment("e", definition)
        change = plan_change("e", self.experiment, new, reset=False, new_epoch=1)
        assert change.restarts == []
        self.experiment = change.experiment
        self.experiment.given_keys = new.given_keys
        assert self.rig.catalog.apply(b"e", msgspec.json.encode(self.experiment)) is None

    @rule(count=st.sampled_from([1, 20]))
    def traffic(self, count):
        for id in range(len(self.sent), len(self.sent) + count):
            aisle = self.luck.choice(self.AISLES)
            self.sent.append(aisle if aisle in self.AISLES[: self.listed] else "unlisted")
            self.rig.context(id, features={"aisle": aisle}, unit=self.luck.randrange(30))
            self.rig.reward(id, self.luck.random())
        self.rig.run()

    close_windows, step = MovingWorld.close_windows, MovingWorld.step
    crash_and_restore = MovingWorld.crash_and_restore

    def teardown(self):
        """Each row still stands for the aisle that it had when it was decided."""
        rig = self.rig
        rig.finish()
        assert sorted(int(outcome["id"]) for outcome in rig.outcomes) == list(range(len(self.sent)))
        drawn = [decision for decision in rig.decisions if decision["reason"] == "policy"]
        assert len(drawn) <= 30, "a unit has lost its lock"
        published = Model(self.experiment, rig.snapshots.latest["e"].model)
        reference = Model(self.experiment)
        closed = [
            update
            for slot in range(SLOTS)
            for record in rig.logs["updates", slot]
            if (update := read_update(record.value)).closed
        ]
        for update in closed:
            learn_from(update, reference)
        aisles = [b'{"aisle": "%b"}' % aisle.encode() for aisle in self.sent]
        x = reference.encode(aisles, 0)[0]
        codes = b"".join(update.closed.features for update in closed)
        assert sorted(np.frombuffer(codes, np.float32)) == sorted(x[:, 0])
        # Squarecb's estimates depend a little on how its outcomes were batched.
        error = 1e-6 if self.policy == "linucb" else 0.05
        expected = pytest.approx(reference.predict(Offers(x), rig.now), abs=error)
        assert published.predict(Offers(x), rig.now) == expected


TestMovingWorld, TestGrowingShop = MovingWorld.TestCase, GrowingShop.TestCase
TestMovingWorld.settings = TestGrowingShop.settings = settings(
    max_examples=8,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
