from collections import Counter

import numpy as np
import pytest

from armstream.formats import snapshots
from armstream.formats.snapshots import Snapshots
from armstream.model import Model, Offers
from testkit.engine import Rig
from testkit.policies import fixed_list_policies


def play(rig, ids, pays):
    """Decide, reward by arm, and close the windows."""
    seen = len(rig.decisions)
    for id in ids:
        rig.context(id, features={"x": id % 10})
    rig.run()
    for decision in rig.decisions[seen:]:
        rig.reward(decision["id"], pays[decision["arm"]])
    rig.finish()
    return Counter(it["arm"] for it in rig.decisions[seen:])


def test_what_one_learner_learns_steers_every_shard(rig):
    play(rig, range(100), {"a": 0, "b": 1})
    assert play(rig, range(100), {"a": 0, "b": 1})["b"] > 95
    assert all(it["model"] > 0 for it in rig.decisions[100:])


@pytest.mark.parametrize("policy", fixed_list_policies())
def test_a_learner_that_is_restarted_has_the_same_model(policy):
    def predictions(restart):
        rig = Rig(1)
        rig.apply(arms=["a", "b"], policy=policy, features={"x": {"min": 0, "max": 9}})
        rewards = np.random.default_rng(1)
        for turn in range(12):
            for id in range(30 * turn, 30 * turn + 30):
                rig.context(id, arms=["ab"[id % 2]], features={"x": id % 10})
                rig.reward(id, rewards.random() * (id % 10) / 9)
            rig.run()
            rig.run(700_000)
            if restart:
                rig.restore(0)
        rig.finish()
        model = Model(rig.catalog.entries["e"].experiment, rig.snapshots.latest["e"].model)
        assert rig.ledger().decisions == 360
        return model.predict(
            Offers(model.encode([b'{"x": %d}' % x for x in range(10)], rig.now)[0]), 0
        )

    assert predictions(restart=True) == pytest.approx(predictions(restart=False), abs=1e-5)


def test_an_arm_that_is_removed_and_put_back_resumes_with_its_own_statistics(rig):
    rig.context("x", arms=["a"])
    rig.context("y", arms=["b"])
    rig.run()
    rig.apply(arms=["b"])
    rig.reward("x", 0.75)
    rig.reward("y", 0.25)
    rig.finish()
    rig.apply(arms=["b", "a"])
    model = Model(rig.catalog.entries["e"].experiment, rig.snapshots.latest["e"].model)
    assert model.predict(Offers(model.encode([b""], rig.now)[0]), 0).tolist() == [[0.25, 0.75]]


def test_an_outcome_teaches_only_its_own_epoch(rig):
    rig.context("old")
    rig.run()
    rig.apply(epoch=2, arms=["a", "b"])
    rig.reward("old")
    play(rig, [1], {"a": 0, "b": 0})
    assert {it["id"]: it["epoch"] for it in rig.outcomes} == {"old": 1, "1": 2}
    assert [
        sum(getattr(it, key) for it in rig.ledger().arms.values())
        for key in ("outcomes", "reward_sum")
    ] == [1, 0]


def test_deleting_an_experiment_removes_its_model(rig):
    play(rig, range(10), {"a": 0, "b": 1})
    rig.delete()
    rig.run()
    assert not any(rig.stored("policies", slot) for slot in range(3))


def test_a_faulty_definition_changes_neither_the_experiment_nor_its_model(rig):
    play(rig, range(10), {"a": 0, "b": 1})
    assert "polcy" in rig.catalog.apply(b"e", b'{"arms": ["a"], "polcy": "ucb"}')
    play(rig, range(10), {"a": 0, "b": 1})
    assert rig.ledger().decisions == 20


def test_an_idle_slot_writes_nothing(rig):
    play(rig, range(10), {"a": 0, "b": 1})
    before = rig.transactions
    rig.finish()
    assert rig.transactions == before


def test_a_snapshot_in_several_parts_takes_effect_whole(monkeypatch):
    monkeypatch.setattr(snapshots, "PART_BYTES", 50)
    rig = Rig(1)
    rig.apply(arms=["a", "b"])
    play(rig, range(10), {"a": 0, "b": 1})
    follower, versions = Snapshots(), []
    for record in rig.logs["policies", 0]:
        follower.apply(record.key, record.value)
        versions.append(follower.latest["e"].version if follower.latest else 0)
    assert versions[:3] == [0, 0, 0]
    assert versions[-2] == versions[-1] - 1
    assert follower.latest == rig.snapshots.latest
