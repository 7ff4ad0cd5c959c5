"""Traffic, costs, edits and crashes in any order, under a daily total and two shares.

The reference is the outcomes: a period's spend is the sum of the costs of its decisions.
"""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from armstream_schemas.spend import period_start
from testkit.engine import Rig

SLOTS, BATCH, DAY = 2, 20, 86_400_000
ARMS = ["a", {"name": "b", "min_share": 0.3}, {"name": "c", "max_share": 0.2}]
COSTS = {"a": 0, "b": 2, "c": 5}
SHAPES = [{}, {"features": {"x": {"min": 0, "max": 1}}}, {"lock": "1h"}, {"holdout": 0.3}]
slots = st.integers(0, SLOTS - 1)


class Limited(RuleBasedStateMachine):
    @initialize(shape=st.sampled_from(SHAPES))
    def start(self, shape):
        self.rig, self.shape, self.sent, self.checked = Rig(SLOTS), shape, 0, 0
        self.apply(60)

    @rule(at_most=st.sampled_from([20, 60, 10_000]))
    def apply(self, at_most):
        self.at_most = at_most
        metrics = {"cost": {"at_most": at_most, "per": "1d"}}
        self.rig.apply(arms=ARMS, metrics=metrics, reward={"window": "3s"}, **self.shape)

    @rule()
    def traffic(self):
        for id in range(self.sent, self.sent + BATCH):
            self.rig.context(id, unit=id % 50, features={"x": id % 7 / 7})
        self.sent += BATCH

    @property
    def spend(self):
        snapshot = self.rig.snapshots.latest.get("e")
        spend = snapshot and snapshot.spends[0]
        return spend if spend and spend.until > self.rig.now else None

    @rule(slot=slots, most=st.sampled_from([5, None]), abort=st.booleans())
    def step(self, slot, most=None, abort=False):
        is_reached = self.spend and self.spend.reached >= self.at_most
        self.rig.step(slot, most=most, abort=abort)
        decisions, self.checked = self.rig.decisions[self.checked :], len(self.rig.decisions)
        for made in decisions:
            # Under `lock`, a decision is drawn a step before it is written.
            assert made["reason"] == "paused" or not is_reached or "lock" in self.shape
            assert made["reason"] != "paused" or (made["arm"], made["probability"]) == ("a", 1)
            if made["reason"] == "policy":
                assert made["arm"] != "b" or made["probability"] > 0.3 - 1e-9
                assert made["arm"] != "c" or made["probability"] < 0.2 + 1e-9
            for _ in range(2):
                self.rig.reward(made["id"], 0.5, metrics={"cost": COSTS[made["arm"]] / 2})

    @rule(ms=st.sampled_from([1, 300, 300, 5_000, DAY]))
    def pass_time(self, ms):
        self.rig.now += ms
        for slot in [*range(SLOTS)] * 4:
            self.rig.tick()
            self.step(slot)

    @rule(slot=slots)
    def crash_and_restore(self, slot):
        self.rig.restore(slot)

    def teardown(self):
        if not hasattr(self, "rig"):
            return
        for ms in (0, 5_000, 5_000, 5_000):
            self.pass_time(ms)
        assert len(self.rig.outcomes) == self.sent
        today = period_start(self.rig.now, DAY)
        costs = [each["metrics"]["cost"] for each in self.rig.outcomes if each["time"] >= today]
        if costs:
            assert (self.spend.spent, self.spend.expected) == pytest.approx((sum(costs), 0))


TestLimited = Limited.TestCase
TestLimited.settings = settings(
    max_examples=25,
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
