"""Traffic, relearnings, voids, edits, and crashes of slots and commands, in any order."""

import random
from collections import Counter

import msgspec
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from msgspec.structs import replace

from armstream.admin.changes import plan_change
from armstream.admin.voids import period_of, with_void, without_void
from armstream.decide.store import open_snapshot
from armstream_schemas import parse_experiment
from testkit.engine import Rig
from testkit.relearning import relearning

SLOTS, BATCH = 2, 4
DEFINITION = {"arms": ["a", "b"], "holdout": 0.3, "reward": {"window": "50ms", "grace": "0s"}}
MODELS = [
    {"policy": "thompson"},
    {"policy": "ucb"},
    {"policy": "linucb", "features": {"device": ["phone", "desk"]}},
    {"policy": "linucb", "features": {"device": {"buckets": 4}, "age": {"min": 0, "max": 9}}},
]
slots = st.integers(0, SLOTS - 1)
durations = st.sampled_from([12, 5, 1])


class Relearned(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig, self.sent, self.commands = Rig(SLOTS), 0, []
        self.rig.apply(**DEFINITION)

    @property
    def experiment(self):
        return self.rig.catalog.entries["e"].experiment

    @initialize()
    def learn_something(self):
        self.traffic()
        self.pass_time(0)
        self.pass_time(1_500)
        self.pass_time(300)

    @rule()
    def traffic(self):
        for number in range(self.sent, self.sent + BATCH):
            self.rig.context(str(number), features={"device": "phone", "age": 3})
            self.rig.reward(str(number), number % 2)
        self.sent += BATCH

    @rule(slot=slots, most=st.sampled_from([1, 5, None]), abort=st.booleans())
    def step(self, slot, most=None, abort=False):
        self.rig.tick()
        self.rig.step(slot, most=most, abort=abort)

    @rule(ms=st.sampled_from([1, 1_500]))
    def pass_time(self, ms):
        self.rig.now += ms
        for slot in [*range(SLOTS)] * 3:
            self.step(slot)

    @rule(slot=slots)
    def crash_and_restore(self, slot):
        self.rig.restore(slot)

    @rule(model=st.sampled_from(MODELS), steps=durations)
    def relearn(self, model, steps):
        new = parse_experiment("e", DEFINITION | model)
        change = plan_change("e", self.experiment, new, reset=False, new_epoch=2, relearning=1)
        if change.action == "relearn":
            self.start(change.experiment, steps)

    @rule(
        back=st.sampled_from([1, 2_000]),
        length=st.sampled_from([2, 4_000]),
        undo=st.booleans(),
        steps=durations,
    )
    def void(self, back, length, undo, steps):
        period = period_of(self.rig.now - back, self.rig.now - back + length)
        self.start((without_void if undo else with_void)(self.experiment, period), steps)

    def start(self, after, steps):
        self.commands = [*self.commands[-1:], relearning(self.rig, after)]
        self.commands_go_on(steps, self.sent)

    @rule(steps=durations, seed=st.integers(0, 1_000))
    def commands_go_on(self, steps, seed):
        """Meanwhile windows keep closing, and slots lag and crash."""
        rng = random.Random(seed)
        for _ in range(steps):
            for command in self.commands:
                next(command, None)
            self.traffic()
            self.rig.now += rng.choice([0, 60, 120])
            for slot in rng.choices(range(SLOTS), k=4):
                self.step(slot, most=rng.choice([4, None, None]))
            if rng.random() < 0.3:
                self.rig.restore(rng.randrange(SLOTS))

    @rule()
    def kill_a_command(self):
        del self.commands[:1]

    @rule(share=st.sampled_from([0.01, 0.2]))
    def edit(self, share):
        edited = replace(self.experiment, min_exploration=share)
        assert self.rig.catalog.apply(b"e", msgspec.json.encode(edited)) is None

    @invariant()
    def no_decision_comes_from_an_empty_model(self):
        assert all(decision["model"] for decision in self.rig.decisions[BATCH:])

    def teardown(self):
        rig, experiment = self.rig, self.experiment
        rig.finish()
        assert len(rig.outcomes) == self.sent
        if not self.sent:
            return
        counted = [one for one in rig.outcomes if not experiment.is_void(one["time"], ())]
        ledger = rig.ledger()
        assert (ledger.decisions, ledger.voided) == (len(counted), self.sent - len(counted))
        held_out = sum(one["reason"] == "holdout" for one in counted)
        counts = ledger.holdout.counts if ledger.holdout else []
        assert (sum(counts), sum(counts[len(counts) // 2 :])) == (len(counted), held_out)
        taught = Counter(
            (one["arm"], one["reward"]) for one in counted if one["reason"] == "policy"
        )
        arms = open_snapshot(experiment, rig.snapshots.latest["e"])._strategy.arms
        assert not any(arms.pending)
        for arm, (count, total, _) in zip(arms.names, arms.sums.tolist(), strict=True):
            assert (count, total) == (taught[arm, 0] + taught[arm, 1], taught[arm, 1])
            own = [one["reward"] for one in counted if one["arm"] == arm]
            totals = ledger.arm(arm)
            assert (totals.pulls, totals.outcomes, totals.reward_sum) == (
                len(own),
                len(own),
                sum(own),
            )


TestRelearned = Relearned.TestCase
TestRelearned.settings = settings(
    max_examples=15,
    stateful_step_count=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
