"""Harm, harmless traffic, edits, resumes and crashes in any order, under a guard on refunds.

Every harmed decision outside the holdout is refunded, and no other decision is.
"""

import msgspec
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from armstream.admin.changes import plan_change, resumed
from armstream.decide.holdout import is_held_out
from armstream_schemas import parse_experiment
from testkit.engine import Rig

SLOTS, BATCH = 2, 80
DEFINITION = {
    "holdout": 0.5,
    "reward": {"window": "1s"},
    "metrics": {"refund": {"better": "lower", "guard": 0.01}, "visits": {}},
}
slots = st.integers(0, SLOTS - 1)


class Guarded(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig, self.sent = Rig(SLOTS), 0
        self.rig.apply(arms=["a", "b"], **DEFINITION)
        self.is_stopped, self.resumed_at, self.checked = False, 0, 0

    @property
    def experiment(self):
        return self.rig.catalog.entries["e"].experiment

    def store(self, experiment):
        assert self.rig.catalog.apply(b"e", msgspec.json.encode(experiment)) is None

    def evidence(self):
        """The refunds of the outcomes that the guard may count."""
        return [
            outcome["metrics"]["refund"]
            for outcome in self.rig.outcomes
            if outcome["reason"] == "policy" and outcome["time"] >= self.resumed_at
        ]

    @rule(is_harmful=st.booleans())
    def traffic(self, is_harmful):
        for id in map(str, range(self.sent, self.sent + BATCH)):
            refund = is_harmful and not is_held_out("e", id, 0.5)
            self.rig.context(id)
            self.rig.reward(id, None, metrics={"refund": refund, "visits": 1})
        self.sent += BATCH

    @rule(slot=slots, most=st.sampled_from([20, None]), abort=st.booleans())
    def step(self, slot, most=None, abort=False):
        self.rig.step(slot, most=most, abort=abort)
        decisions, self.checked = self.rig.decisions[self.checked :], len(self.rig.decisions)
        assert all((made["reason"] == "paused") == self.is_stopped for made in decisions)
        if self.experiment.stops and not self.is_stopped:
            assert any(self.evidence())
            self.is_stopped = True

    @rule(ms=st.sampled_from([1, 300, 2_000]))
    def pass_time(self, ms):
        self.rig.now += ms
        for slot in [*range(SLOTS)] * 4:
            self.rig.tick()
            self.step(slot)

    @rule(slot=slots)
    def crash_and_restore(self, slot):
        self.rig.restore(slot)

    @rule(arms=st.sampled_from([["a", "b"], ["a", "b", "c"]]))
    def apply(self, arms):
        old, new = self.experiment, parse_experiment("e", DEFINITION | {"arms": arms})
        self.store(plan_change("e", old, new, reset=False, new_epoch=2).experiment)

    @precondition(lambda self: self.is_stopped)
    @rule()
    def resume(self):
        self.store(resumed(self.experiment, self.experiment.stops, self.rig.now))
        self.is_stopped, self.resumed_at = False, self.experiment.resumed["refund"]

    @invariant()
    def only_a_resume_ends_a_stop(self):
        assert self.experiment.is_paused == self.is_stopped

    def teardown(self):
        for ms in (0, 2_000, 2_000):
            self.pass_time(ms)
        assert len(self.rig.outcomes) == self.sent
        evidence = self.evidence()
        assert self.is_stopped or len(evidence) < BATCH or sum(evidence) < 0.9 * len(evidence)
        for name, by_arm in self.rig.ledger().metrics.items() if self.sent else ():
            for arm in "abc":
                own = [each["metrics"][name] for each in self.rig.outcomes if each["arm"] == arm]
                assert (by_arm[arm].sent if own else 0) == sum(own)


TestGuarded = Guarded.TestCase
TestGuarded.settings = settings(
    max_examples=25,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
