"""A guard stops its experiment, which then serves the baseline until it is resumed."""

import msgspec
import pytest

from armstream.admin.changes import plan_change, resumed
from armstream.admin.export import definition_of
from armstream.decide.replica import Replica
from armstream.formats.experiments import write_stored
from armstream.formats.records import Record
from armstream_schemas import ArmstreamError, parse_experiment
from testkit.console import status
from testkit.engine import TOPICS, Rig

REFUNDS = {"refund": {"better": "lower", "guard": 0.01}}
GUARDED = {"arms": ["none", "coupon"], "holdout": 0.5, "metrics": REFUNDS}
SHAPES = {
    "plain": {},
    "features": {"features": {"x": {"min": 0, "max": 1}}},
    "actions": {"arms": [], "actions": {"off": {"min": 0, "max": 9}}, "baseline": {"off": 0}},
    "items": {"per_item": True},
    "any": {"arms": "any"},
    "ranking": {"positions": 2},
    "lock": {"lock": "1h"},
}


def guarded(**settings):
    rig = Rig()
    rig.apply(**GUARDED | {"reward": {"window": "10s"}} | settings)
    return rig


def decide(rig, count=200):
    first = len(rig.decisions)
    offer = {} if rig.catalog.entries["e"].experiment.actions else {"arms": ["none", "coupon"]}
    for id in range(first, first + count):
        rig.context(id, unit=id, item="hat", **offer)
    rig.run()
    return rig.decisions[first:]


def harm(rig, decisions, event=None):
    """Everyone outside the holdout asks for a refund."""
    for decision in decisions:
        if decision["reason"] != "holdout":
            fields = event or {"reward": None, "metrics": {"refund": 1}}
            rig.reward(decision["id"], arm=decision.get("arm"), **fields)


def stopped(**settings):
    """The harm is known 1 ms after a snapshot, and so long before the next is due."""
    rig = guarded(**settings)
    harm(rig, decide(rig))
    rig.run(10_999)
    decide(rig, 1)
    rig.run(1)
    return rig


def reasons(rig):
    return {decision["reason"] for decision in decide(rig, 20)}


def store(rig, experiment):
    assert rig.catalog.apply(b"e", *write_stored(experiment, frozenset(["arms"]))) is None


def resume(rig):
    experiment = rig.catalog.entries["e"].experiment
    store(rig, resumed(experiment, experiment.stops, rig.now))
    rig.run(1)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_guard_stops_every_shape_without_waiting_for_a_snapshots_turn(shape):
    rig = stopped(**SHAPES[shape])
    assert reasons(rig) == {"paused"}
    assert not any(len(slot.shard.locks) for slot in rig.slots.values())
    found = status(rig)
    assert found.paused
    assert found.verdict.tone == "bad"
    assert [stop.metric for stop in found.stops] == ["refund"]
    assert found.problems[0].what == "The guard on refund has stopped it"


@pytest.mark.parametrize(
    "metric",
    [{"better": "higher", "guard": 0}, {"better": "lower", "guard": 1}, {"better": "lower"}],
)
def test_nothing_stops_unless_it_is_surely_worse_by_more_than_a_guard(metric):
    assert reasons(stopped(metrics={"refund": metric})) == {"policy", "holdout"}


def test_the_rewards_guard_sees_a_loss_that_clipping_hides():
    rig = guarded(reward={"window": "10s", "range": [0, 1], "guard": 0.5})
    harm(rig, decide(rig), {"reward": -5})
    rig.run(11_000)
    assert [stop.metric for stop in status(rig).stops] == ["reward"]


def test_a_repeat_gets_the_baseline_too():
    rig = guarded()
    harm(rig, decide(rig))
    rig.run(9_000)
    coupon = next(made for made in decide(rig, 50) if made["arm"] == "coupon")
    rig.run(2_000)
    rig.context(coupon["id"])
    rig.run()
    assert [rig.decisions[-1][key] for key in ("arm", "reason", "repeat")] == [
        "none",
        "paused",
        True,
    ]


def test_it_stays_stopped_through_restarts_and_apply_even_without_its_guard():
    rig = stopped()
    for slot in range(rig.count):
        rig.restore(slot)
    old = parse_experiment("e", msgspec.to_builtins(rig.catalog.entries["e"].experiment))
    edited = parse_experiment(
        "e", {"arms": ["none", "coupon", "new"], "resumed": {"refund": 2**50}}
    )
    store(rig, plan_change("e", old, edited, reset=False, new_epoch=2).experiment)
    assert reasons(rig) == {"paused"}
    rig.finish()
    assert reasons(rig) == {"paused"}
    assert "paused" not in definition_of(rig.catalog.entries["e"].experiment)
    resume(rig)
    assert reasons(rig) == {"policy"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_replica_finds_it_stopped_whichever_topic_it_reads_first(order):
    rig, replica = stopped(), Replica(TOPICS)
    value = msgspec.json.encode(rig.catalog.entries["e"].experiment)
    definition = [Record("experiments", 0, 0, 0, b"e", value)]
    snapshots = [record for slot in range(rig.count) for record in rig.logs["policies", slot]]
    for records in [definition, snapshots][::order]:
        list(map(replica.apply, records))
    assert replica.state().experiments["e"].is_paused


def test_a_resumed_guard_forgets_what_was_pending_and_can_stop_it_again():
    rig = guarded()
    harm(rig, decide(rig))
    rig.run(9_000)
    harm(rig, decide(rig))
    rig.run(2_000)
    assert reasons(rig) == {"paused"}
    resume(rig)
    rig.finish()
    assert reasons(rig) == {"policy", "holdout"}
    assert status(rig).metrics[0].verdict == "worse"
    harm(rig, decide(rig))
    rig.run(11_000)
    assert reasons(rig) == {"paused"}


def test_apply_keeps_a_resume_and_a_reset_ends_a_stop():
    rig = stopped()
    resume(rig)
    old = rig.catalog.entries["e"].experiment
    assert "resumed" not in definition_of(old)
    file = parse_experiment("e", definition_of(old))
    assert plan_change("e", old, file, reset=False, new_epoch=2).action == "unchanged"
    rig = stopped()
    rig.apply(epoch=2, **GUARDED)
    assert reasons(rig) == {"policy", "holdout"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"holdout": 0}, "metrics.refund.guard: needs a holdout"),
        ({"holdout": 0, "metrics": {}, "reward": {"guard": 0}}, "reward.guard: needs a holdout"),
        ({"reward": {"guard": -1}}, "reward.guard: Expected `float` >= 0"),
    ],
)
def test_a_guard_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ArmstreamError, match=message):
        parse_experiment("e", GUARDED | settings)


def test_an_experiment_with_no_guard_stores_no_key_that_older_clients_lack():
    value, _ = write_stored(parse_experiment("e", {"arms": ["a"]}), frozenset())
    assert b"guard" not in value
    assert b"resumed" not in value
