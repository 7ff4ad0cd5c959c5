"""How items are published, followed, restored and forgotten."""

import msgspec
import numpy as np
import pytest

from armstream.connect.admin_client import Ends
from armstream.engine.budget import Budget, OverBudget
from armstream.engine.learn import learner
from armstream.formats.records import Record
from armstream.formats.snapshots import Part, Snapshots, item_record, read_key
from armstream.formats.stored import unpack
from armstream.policies import arrays
from armstream.policies.items.rows import item_keys
from armstream.results.items import live_items, look_up
from armstream_producers.client.local.state import LocalState
from armstream_schemas import ArmstreamError
from testkit.engine import TOPICS, Rig

AT_ONCE = {"window": "1h", "learn": "on_reward", "default": None}


@pytest.fixture
def rig():
    rig = Rig(1)
    apply(rig)
    return rig


def apply(rig, name="e", **definition):
    rig.apply(name, **{"arms": ["a", "b"], "per_item": True, "reward": AT_ONCE} | definition)


def send(rig, items, name="e", arm="a", reward=1):
    for item in items:
        id = len(rig.logs["contexts", 0])
        rig.context(id, name, item=item, arms=[arm])
        rig.reward(id, reward, name)


def teach(rig, items, **how):
    send(rig, items, **how)
    rig.run()
    rig.run(1_000)


def report(rig, item, name="e"):
    experiment = rig.catalog.entries[name].experiment
    return look_up(experiment, rig.snapshots.latest[name], str(item), rig.now)


def outcomes(rig, item, name="e"):
    found = report(rig, item, name)
    return sum(arm.outcomes for arm in found.arms) if found else 0


def of_items(records):
    return [key for key in records if read_key(key)[1] is not None]


def test_publishing_costs_what_changed(rig):
    teach(rig, range(500))
    log, model = rig.logs["policies", 0], arrays.unpack(rig.snapshots.latest["e"].model[1:])
    # What notices change keeps sums for each arm, and nothing for an item.
    watch = model.pop("watch")
    before = len(log)
    teach(rig, [7, 7, 8])
    assert len(of_items(it.key for it in log[before:])) == 2
    assert len(arrays.pack(model)) < 500
    assert len(arrays.pack(watch)) < 1_000
    assert (live_items(rig.snapshots.latest["e"]), outcomes(rig, 7)) == (500, 3)


def test_each_outcome_counts_once_through_aborts_restarts_compaction_and_a_slow_follower():
    rng, rig = np.random.default_rng(0), Rig(1)
    apply(rig)
    followed, sent = 0, []

    def follow(count):
        nonlocal followed
        for record in rig.logs["policies", 0][followed:][:count]:
            Snapshots.apply(rig.snapshots, record.key, record.value)
            followed += 1

    rig.snapshots.apply = lambda *record: None
    for _ in range(150):
        sent += (items := rng.integers(0, 12, 3).tolist())
        send(rig, items)
        rig.now += 150
        if aborts := rng.random() < 0.1:
            follow(None)
        rig.step(0, abort=aborts)
        follow(rng.integers(0, 4))
    rig.run(1_000)

    rig.snapshots = Snapshots()
    for record in rig.stored("policies", 0).items():
        rig.snapshots.apply(*record)
    rig.restore(0)
    teach(rig, [0])
    assert [outcomes(rig, it) for it in range(12)] == np.bincount([*sent, 0]).tolist()


def test_the_learner_keeps_no_row_that_the_follower_has(rig):
    teach(rig, range(50))
    rig.run(10_000)
    table = rig.slots[0]._learner._kept["e"].trainer.model.pool.items
    assert (table.unsent, table._sent, len(table)) == ({}, {}, 50)


def test_quiet_items_leave_kafka_even_after_a_restart_with_no_traffic(rig):
    apply(rig, per_item={"forget_after": "3d"})
    teach(rig, range(20))
    rig.run(2 * 86_400_000)
    teach(rig, [3])
    rig.restore(0)
    rig.run(86_400_000)
    assert [it for it in range(20) if report(rig, it)] == [3]
    assert len(of_items(rig.stored("policies", 0))) == 1
    rig.finish()
    teach(rig, [3])
    assert (live_items(rig.snapshots.latest["e"]), outcomes(rig, 3)) == (1, 1)


def test_a_flood_of_items_stays_within_max_items_and_a_lower_limit_takes_effect(rig):
    apply(rig, per_item={"max_items": 50})
    for start in range(0, 400, 40):
        teach(rig, ["busy", *range(start, start + 40)])
        assert len(of_items(rig.stored("policies", 0))) == min(start + 41, 50)
    teach(rig, ["busy"])
    apply(rig, per_item={"max_items": 1})
    rig.run()
    assert (live_items(rig.snapshots.latest["e"]), outcomes(rig, "busy")) == (1, 11)


def test_a_reset_and_a_delete_remove_the_items_a_budget_at_a_time(rig):
    teach(rig, range(100))
    rig.budget = Budget(rows=30)
    apply(rig, epoch=2)
    rig.step(0)
    assert len(of_items(rig.stored("policies", 0))) == 70
    rig.restore(0)
    teach(rig, [5])
    assert (len(of_items(rig.stored("policies", 0))), outcomes(rig, 5)) == (1, 1)
    rig.delete()
    rig.run()
    assert (rig.stored("policies", 0), rig.snapshots.items) == ({}, {})


def test_changed_items_do_not_pile_up_for_one_transaction(rig, monkeypatch):
    teach(rig, [0])
    rig.budget = Budget(size=2_000)
    for start in range(0, 200, 20):
        send(rig, range(start, start + 20))
        before = len(rig.logs["policies", 0])
        rig.step(0)
        assert len(rig.logs["policies", 0]) - before <= 61
    assert live_items(rig.snapshots.latest["e"]) > 100

    monkeypatch.setattr(learner, "_ITEM_BYTES_IN_A_STEP", 500)
    send(rig, range(200, 220))
    with pytest.raises(OverBudget):
        rig.run()


@pytest.mark.parametrize(
    "damage",
    [
        lambda value: b"\x01junk",
        lambda value: value[:-9] + b"\xff" * 9,
        lambda value: item_record("", "", 0, b"\xff" * 5)[1],
        lambda value: item_record("", "", 0, unpack(value, Part).data[:-1])[1],
    ],
)
def test_a_damaged_row_costs_only_its_item(rig, damage):
    teach(rig, ["hurt", "hurt", "whole"])
    key = next(it for it in rig.stored("policies", 0) if str(item_keys(["hurt"])[0]).encode() in it)
    rig.snapshots.apply(key, damage(rig.stored("policies", 0)[key]))
    rig.restore(0)
    rig.run()
    teach(rig, ["hurt", "whole"])
    assert (outcomes(rig, "hurt"), outcomes(rig, "whole"), rig.dead_letters) == (1, 2, [])


def test_an_item_is_reported_in_the_users_units(rig):
    apply(rig, arms="any", reward=AT_ONCE | {"range": [-10, 40]})
    for arm, reward in ("h1", 5), ("h1", 15), ("h2", 0), ("h2", 4):
        teach(rig, ["story"] * 15, arm=arm, reward=reward)
    first, second = report(rig, "story").arms
    assert [(it.name, it.outcomes) for it in (first, second)] == [("h1", 30), ("h2", 30)]
    assert (first.mean_reward, second.mean_reward) == pytest.approx((10, 2))
    assert 0 < second.lower < 2 < second.upper < first.lower < 10 < first.upper < 12
    assert (first.probability, second.probability) == pytest.approx((0.995, 0.005), abs=1e-3)
    assert report(rig, "unknown\udcff") is None


def test_a_client_follows_items_while_they_fit_and_again_after_a_reset(rig):
    replica, read = LocalState(TOPICS, None, model_bytes=20_000), 0
    replica.reached = Ends(0, {}, [])

    def follow():
        nonlocal read
        experiment = msgspec.json.encode(rig.catalog.entries["e"].experiment)
        replica.apply([Record("experiments", 0, 0, rig.now, b"e", experiment, headers=[])])
        records = rig.logs["policies", 0][read:]
        replica.apply_policies([new.key for new in records], [new.value for new in records])
        read = len(rig.logs["policies", 0])
        return live_items(replica.state()[1]["e"]), replica.model("e") is not None

    for _ in range(5):
        teach(rig, range(100))
        assert follow() == (100, True)
    teach(rig, range(200))
    assert follow() == (None, False)
    teach(rig, [1])
    assert follow() == (None, False)
    with pytest.raises(ArmstreamError, match="model_bytes"):
        look_up(replica.state()[0]["e"], replica.state()[1]["e"], "1", rig.now)
    apply(rig, epoch=2)
    teach(rig, range(100))
    assert follow() == (100, True)
