"""What comes before the policy: eligibility, age, pause, holdout, lock and the caps."""

import hashlib
from collections import Counter

import pytest

from armstream.model import Model, Offers
from armstream_schemas import slot_of
from testkit.engine import START, Rig

MANY = [str(arm) for arm in range(50)]


def ask(rig, id, **fields):
    rig.context(id, **fields)
    rig.run()
    return rig.decisions[-1]


def learned_means(rig):
    model = Model(rig.catalog.entries["e"].experiment, rig.snapshots.latest["e"].model)
    return model.predict(Offers(model.encode([b""], rig.now)[0]), 0)[0].tolist()


@pytest.mark.parametrize("arms", [[], ["unknown"], ["past"], ["future"]])
def test_a_context_with_no_eligible_arm_is_a_dead_letter(rig, arms):
    dated = [{"name": "past", "until": "2020-01-01"}, {"name": "future", "from": "2099-01-01"}]
    rig.apply(arms=["a", *dated])
    rig.context("x", arms=arms)
    rig.run()
    assert ([it["reason"] for it in rig.dead_letters], rig.decisions) == (["no_eligible_arm"], [])


def test_a_context_older_than_max_age_is_expired(rig):
    rig.apply(arms=["a"], max_age="5s")
    rig.context("old", timestamp=START - 5_001, partition=0)
    rig.context("fresh", timestamp=START - 5_000, partition=0)
    rig.run()
    assert [(it["id"], it["reason"]) for it in rig.dead_letters] == [("old", "expired")]
    assert [it["id"] for it in rig.decisions] == ["fresh"]


def test_an_action_comes_with_its_density(rig):
    rig.apply(actions={"price": {"min": 5, "max": 55}}, baseline={"price": 20})
    decision = ask(rig, "x")
    rig.finish()
    assert 5 <= decision["action"]["price"] <= 55
    assert decision["density"] == pytest.approx(1 / 50)
    assert not decision.keys() & {"arm", "probability"}
    assert decision.items() <= rig.outcomes[0].items()


def test_a_shard_counts_its_own_pulls_before_the_learner_has_heard_of_them():
    rig = Rig(1)
    rig.apply(arms=["a", "b"], policy="ucb", min_exploration=0)
    for id, arm in enumerate("ab"):
        rig.context(id, arms=[arm])
    rig.finish()
    for id in range(20):
        rig.context(id)
        rig.step(0, topics=["contexts"])
    assert Counter(it["arm"] for it in rig.decisions[2:]) == {"a": 10, "b": 10}


def test_a_pause_serves_the_baseline_and_teaches_nothing(rig):
    rig.apply(arms=["a", "b"], baseline="b", paused=True)
    decision = ask(rig, "x")
    rig.reward("x")
    rig.finish()
    assert (decision["arm"], decision["probability"], decision["reason"]) == ("b", 1, "paused")
    assert learned_means(rig) == [0, 0]


def test_the_holdout_follows_the_documented_hash_of_the_unit(rig):
    rig.apply(arms=["a", "b"], baseline="b", holdout=0.2)
    for id in range(400):
        rig.context(id, unit=f"u{id % 200}")
    rig.finish()
    for outcome in rig.outcomes:
        digest = hashlib.sha256(f"e:{outcome['unit']}".encode()).hexdigest()
        assert (outcome["reason"] == "holdout") == (int(digest[:8], 16) / 2**32 < 0.2)
    assert {it["arm"] for it in rig.outcomes if it["reason"] == "holdout"} == {"b"}


def test_a_baseline_that_is_not_offered_gives_way_to_the_first_arm_that_is(rig):
    rig.apply(arms=["a", "b", "c"], paused=True)
    assert ask(rig, "x", arms=["c", "b"])["arm"] == "b"


def test_a_lock_holds_across_shards_and_restores_and_does_not_renew(rig):
    rig.apply(arms=MANY, lock="1m")
    first = ask(rig, "first", unit="u")
    assert (first["reason"], first["locked_until"]) == ("policy", START + 60_000)
    for id in range(12):
        rig.restore(id % 3)
        rig.now += 4_999
        later = ask(rig, id, unit="u")
        assert (later["arm"], later["reason"], later["probability"]) == (first["arm"], "locked", 1)
        assert later["locked_until"] == first["locked_until"]
    rig.now = START + 60_000
    assert ask(rig, "last", unit="u")["reason"] == "policy"


def test_locked_decisions_join_by_id_and_teach(rig):
    rig.apply(arms=["a"], lock="1m")
    for id in range(12):
        rig.context(id, unit="u")
        rig.context(id, unit="u")
        rig.reward(id, id > 2)
    rig.finish()
    assert Counter(it["reason"] for it in rig.outcomes) == {"policy": 1, "locked": 11}
    assert sum("repeat" in it for it in rig.decisions) == 12
    assert learned_means(rig) == [0.75]


def test_an_ineligible_arm_breaks_a_lock(rig):
    rig.apply(arms=["a", "b"], lock="1m")
    ask(rig, 1, unit="u", arms=["a"])
    assert ask(rig, 2, unit="u", arms=["b"])["reason"] == "policy"
    assert ask(rig, 3, unit="u")["arm"] == "b"


def test_a_pause_breaks_a_lock(rig):
    for id, paused in enumerate([False, True, False]):
        rig.apply(arms=MANY, lock="1m", paused=paused)
        ask(rig, id, unit="u")
    assert [it["reason"] for it in rig.decisions] == ["policy", "paused", "policy"]


def test_contexts_past_twice_the_cap_are_overloaded_and_closing_makes_room():
    rig = Rig(2, max_pending=5)
    rig.apply(arms=["a"])
    for id in [id for id in range(100) if slot_of(b"%d" % id, 2) == 1][:13]:
        rig.context(id, partition=0)
    rig.run()
    assert len(rig.decisions) == 10
    assert [it["reason"] for it in rig.dead_letters] == ["overloaded"] * 3
    rig.finish()
    assert rig.slots[1].shard.room == 5


def test_rewards_past_the_cap_on_waiting_are_overloaded():
    rig = Rig(1, max_waiting=5)
    rig.apply(arms=["a"])
    for id in range(8):
        rig.reward(id)
    rig.finish()
    assert Counter(it["reason"] for it in rig.dead_letters) == {"overloaded": 3, "unmatched": 5}
