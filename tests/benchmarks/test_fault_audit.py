"""The fault run's audit, on records that the engine made in memory and on spoilt copies of them."""

import json
from types import SimpleNamespace

import pytest

from armstream_schemas import parse_experiment
from testkit.arrivals import Arrivals
from testkit.audit import audit
from testkit.engine import START, TOPICS, Rig
from testkit.topics import Record

REWARD = {"window": "3s", "grace": "500ms", "combine": "sum", "range": [0, 21]}
DEFINITIONS = {
    "plain": {"arms": ["a", "b"], "reward": REWARD},
    "coupon": {"arms": ["a", "b"], "reward": REWARD | {"by_unit": "last"}},
}
# These compare with /metrics, which the rig does not have.
OF_METRICS = {"wrong ledger entries", "wrong counts of fates"}


class Run:
    """Moves a rig's clock, and notes when each record arrived."""

    def __init__(self):
        self.rig, self.arrivals, self.journal = Rig(slots=1), Arrivals(), []
        for name, definition in DEFINITIONS.items():
            self.rig.apply(name, **definition)

    def at(self, ms):
        for topic in ("contexts", "rewards"):
            self.arrivals.note(topic, 0, len(self.rig.logs[topic, 0]), self.rig.now)
        self.rig.run()
        self.rig.run(START + ms - self.rig.now)
        return self.rig

    def decide_locally(self, id, made, arrives):
        decision = {"time": START + made, "arm": "a", "probability": 0.5}
        self.at(arrives).context(id, "coupon", unit="ann", decision=decision)

    def order(self, ms, written=None):
        self.at(written or ms).reward_unit("ann", 4, "coupon", time=START + ms)
        self.journal.append(("coupon", "ann", "rewarded unit", 4))

    def finish(self):
        self.at(20_000).finish()
        return {outcome["id"]: outcome for outcome in self.rig.outcomes}

    def damage(self):
        def read(_, topic):
            if topic in ("contexts", "rewards"):
                return self.rig.logs[topic, 0]
            return [Record(None, json.dumps(event), 0, 0, 0) for event in getattr(self.rig, topic)]

        experiments = {name: parse_experiment(name, given) for name, given in DEFINITIONS.items()}
        connection = SimpleNamespace(topics=TOPICS)
        found = audit(connection, experiments, [], self.arrivals, self.journal, read)
        return found.damage.keys() - OF_METRICS


@pytest.fixture
def run():
    return Run()


@pytest.mark.parametrize(
    ("rewards", "damage"),
    [
        ({"second": 4}, set()),
        ({}, {"missed unit rewards"}),
        ({"first": 4}, {"miscredited unit rewards"}),
        ({"after": 4}, {"miscredited unit rewards"}),
        ({"second": 8}, {"doubled unit rewards"}),
        ({"second": 5}, {"invented unit rewards"}),
    ],
)
def test_a_local_reward_by_unit_must_count_once_for_the_right_decision(run, rewards, damage):
    run.decide_locally("first", 100, arrives=150)
    run.decide_locally("second", 600, arrives=650)
    run.order(1_001)
    run.decide_locally("after", 1_200, arrives=1_250)
    outcomes = run.finish()
    assert outcomes["second"]["reward"] == 4
    for id, outcome in outcomes.items():
        outcome["reward"] = rewards.get(id, 0)
    assert run.damage() == damage


def test_a_decision_that_turns_up_after_the_grace_has_no_claim(run):
    run.decide_locally("first", 100, arrives=150)
    run.order(1_001)
    run.decide_locally("held-up", 600, arrives=2_000)
    assert run.finish()["first"]["reward"] == 4
    assert not run.damage()


@pytest.mark.parametrize(("written", "credited"), [(1_001, "first"), (1_100, "second")])
def test_a_whole_second_is_covered_up_to_when_its_record_was_written(run, written, credited):
    run.decide_locally("first", 100, arrives=150)
    run.order(1_000, written)
    run.decide_locally("second", 1_050, arrives=1_150)
    outcomes = run.finish()
    assert outcomes[credited]["reward"] == 4
    assert not run.damage()
    first, second = outcomes["first"], outcomes["second"]
    first["reward"], second["reward"] = second["reward"], first["reward"]
    assert run.damage() == {"miscredited unit rewards"}


def test_a_timestamp_that_falls_on_a_whole_second_covers_no_later_decision(run):
    run.decide_locally("first", 100, arrives=150)
    run.at(1_000).reward_unit("ann", 4, "coupon", timestamp=START + 1_000)
    run.decide_locally("second", 1_050, arrives=1_150)
    outcomes = run.finish()
    assert outcomes["first"]["reward"] == 4
    assert not run.damage()
    outcomes["first"]["reward"], outcomes["second"]["reward"] = 0, 4
    assert run.damage() == {"miscredited unit rewards"}


def test_a_local_reward_that_never_reached_kafka_is_noticed(run):
    run.journal.append(("coupon", "ann", "rewarded unit", 4))
    assert run.damage() == {"local rewards not sent once"}


@pytest.mark.parametrize("reason", ["malformed", "unknown_experiment", "late", "unmatched"])
def test_each_dead_letter_must_have_the_reason_that_its_record_provoked(run, reason):
    run.rig.send("contexts", b"[1]")
    run.rig.context("x", "no-such")
    run.rig.context("slow", "plain")
    run.rig.reward("never-asked", 1, "plain")
    run.at(3_200).reward("slow", 1, "plain")
    run.finish()
    assert not run.damage()
    [letter] = [letter for letter in run.rig.dead_letters if letter["reason"] == reason]
    letter["reason"] = "unmatched" if reason == "late" else "late"
    assert run.damage() == {"unprovoked dead letters"}
