"""Falls, returns and silent feeds, in any order with crashes, beside a model that never stopped."""

import random

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from armstream.engine.learn.trainer import learn_from
from armstream.formats.updates import read_update
from armstream.model import Model, Offers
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


TestMovingWorld = MovingWorld.TestCase
TestMovingWorld.settings = settings(
    max_examples=8,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
