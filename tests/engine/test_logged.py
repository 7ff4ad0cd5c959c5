"""Decisions that an application made by itself."""

import pytest

from armstream.model import Model, Offers
from testkit.engine import START

PRICE = {"actions": {"price": {"min": 0, "max": 10}}, "baseline": {"price": 5}}


def made(rig, id=1, experiment="e", *, ago=0, features=None, **fields):
    decision = {"arm": "b", "probability": 0.25, "time": rig.now - ago, **fields}
    rig.context(id, experiment, decision=decision, features=features)


def learned(rig):
    model = Model(rig.catalog.entries["e"].experiment, rig.snapshots.latest["e"].model)
    return model.predict(Offers(model.encode([b""], 0)[0]), 0)[0].tolist()


def test_it_gets_a_decision_and_an_outcome_as_it_was_made_and_teaches(rig):
    rig.apply(arms=["a", "b", "c"], max_age="1s", paused=True)
    made(rig, ago=5_000, epoch=1, model=7, arms=["a", "b"])
    rig.reward(1, 1, time=rig.now - 2_000)
    rig.now += 2_000
    rig.finish()
    expected = {"arm": "b", "probability": 0.25, "model": 7, "time": START - 5_000}
    [decision], [outcome] = rig.decisions, rig.outcomes
    assert expected.items() <= decision.items() & {k: outcome[k] for k in expected}.items()
    assert (outcome["reward"], outcome["delay_ms"], outcome["arms"]) == (1, 3_000, ["a", "b"])
    assert learned(rig) == [0, 1, 0]


def test_each_window_runs_from_its_own_decision(rig):
    rig.apply(arms=["a", "b"], reward={"window": "10s"})
    rig.now += 900
    for id in range(30):
        made(rig, id, ago=800 * (id % 2))
    rig.run()
    for id in range(30):
        rig.reward(id, 1, timestamp=rig.now + 9_500)
    rig.run(9_600)
    rig.finish()
    assert {int(it["id"]) % 2 for it in rig.dead_letters if it["reason"] == "late"} == {1}
    assert {(it["time"], it["reward"]) for it in rig.outcomes} == {
        (START + 100, 0),
        (START + 900, 1),
    }


def test_one_that_arrives_late_waits_for_the_rewards_that_were_held_up_with_it(rig):
    rig.apply(arms=["a", "b"], reward={"window": "5s"})
    rig.run(120_000)
    made(rig, ago=120_000)
    rig.run()
    rig.run(10_000)
    rig.reward(1, 1, time=START + 1_000)
    rig.finish()
    assert [it["status"] for it in rig.outcomes] == ["rewarded"]


@pytest.mark.parametrize(("second", "mixed"), [("b", False), ("a", True)])
def test_the_same_id_twice_is_the_first_and_two_arms_teach_nothing(rig, second, mixed):
    rig.apply(arms=["a", "b"])
    made(rig)
    made(rig, arm=second)
    rig.reward(1, 1)
    rig.finish()
    assert [(it["arm"], "repeat" in it) for it in rig.decisions] == [("b", False), ("b", True)]
    assert [(it["arm"], it.get("mixed", False)) for it in rig.outcomes] == [("b", mixed)]
    assert learned(rig) == [0, 0 if mixed else 1]
    assert (rig.ledger().arm("b").outcomes, rig.ledger().arm("b").count) == (1, int(not mixed))


def test_an_arm_that_was_just_removed_still_counts(rig):
    rig.apply(arms=["a", "b"])
    rig.apply(arms=["a", "c"])
    made(rig)
    rig.finish()
    assert (rig.ledger().arm("b").outcomes, rig.dead_letters) == (1, [])


@pytest.mark.parametrize("change", ["reset", "two resets", "delete"])
def test_an_old_epoch_gets_its_outcome_and_teaches_nothing(rig, change):
    rig.apply(arms=["a", "b"], features={"x": {"min": 0, "max": 1}})
    for epoch in {"reset": [2], "two resets": [2, 3], "delete": []}[change]:
        rig.apply(epoch=epoch, arms=["a"])
    if change == "delete":
        rig.delete()
    made(rig, epoch=1, features={"x": 1})
    rig.run()
    rig.reward(1, 1)
    rig.finish()
    assert [(it["epoch"], it["arm"], it["reward"]) for it in rig.outcomes] == [(1, "b", 1)]
    assert (rig.dead_letters, rig.snapshots.latest) == ([], {})


def test_an_action_is_learned_too(rig):
    rig.apply(**PRICE)
    made(rig, arm=None, probability=None, action={"price": 2.5}, density=0.1)
    rig.finish()
    assert [(it["action"], it["density"]) for it in rig.outcomes] == [({"price": 2.5}, 0.1)]
    assert rig.ledger().sample.seen == 1


@pytest.mark.parametrize(
    ("experiment", "fields", "reason", "cause"),
    [
        ("e", {"arm": "z"}, "no_eligible_arm", "'z' was never one of the arms"),
        ("e", {"arms": ["a"]}, "no_eligible_arm", "not in decision.arms"),
        ("e", {"arm": None}, "malformed", "needs an arm"),
        ("e", {"probability": 0}, "out_of_range", "probability 0"),
        ("e", {"probability": 1.01}, "out_of_range", "probability 1.01"),
        ("e", {"reason": "whim"}, "malformed", "decision.reason"),
        ("e", {"time": START // 1000}, "out_of_range", "not seconds"),
        ("e", {"time": START + 3_600_000}, "out_of_range", "in the future"),
        ("e", {"time": 10**30}, "out_of_range", "in the future"),
        ("e", {"time": START - 10**10}, "out_of_range", "over a week"),
        ("e", {"epoch": 2}, "out_of_range", "epoch never existed"),
        ("e", {"epoch": -(10**30)}, "out_of_range", "epoch never existed"),
        ("e", {"model": 10**30}, "out_of_range", "decision.model"),
        ("p", {}, "malformed", "needs a density, and an action: price"),
        ("p", {"action": {"price": 11}, "density": 1}, "out_of_range", "outside its range"),
        ("p", {"action": {"price": 1}, "density": 0}, "out_of_range", "density 0"),
        ("never", {}, "unknown_experiment", "no experiment"),
    ],
)
def test_an_impossible_one_is_a_dead_letter(rig, experiment, fields, reason, cause):
    rig.apply(arms=["a", "b"])
    rig.apply("p", **PRICE)
    made(rig, 1, experiment, **fields)
    rig.finish()
    [letter] = rig.dead_letters
    assert (letter["reason"], rig.decisions) == (reason, [])
    assert cause in letter["detail"]


def test_after_an_outage_windows_wait_for_the_rewards_that_applications_still_hold(rig):
    rig.apply(arms=["a", "b"], reward={"window": "5s"})
    made(rig)
    rig.run()
    rig.watermarks.interrupt()
    rig.run(120_000)
    rig.run(10_000)
    rig.reward(1, 1, time=START + 1_000)
    rig.run(15_000)
    assert [it["status"] for it in rig.outcomes] == ["rewarded"]


def test_a_clock_that_is_ahead_ages_no_model_and_null_means_absent(rig):
    rig.apply(arms=["a", "b"], half_life="1m")
    made(rig, ago=-600_000, model=None, reason=None)
    rig.run()
    assert [(it["time"], it["model"], it["reason"]) for it in rig.decisions] == [
        (START, 0, "policy")
    ]
