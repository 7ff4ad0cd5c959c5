"""Relearning and voiding, for each shape: what is kept, and what is as if it had never been."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from armstream.admin.changes import plan_change
from armstream.admin.voids import period_of, with_void, without_void
from armstream.decide.store import open_snapshot
from armstream.engine.relearn import handover
from armstream.engine.relearn.whole_outcomes import closed_of, read_outcome
from armstream.formats.snapshots import standby_of
from armstream.formats.stored import pack
from armstream.formats.updates import read_update
from armstream.model import Offers
from armstream.results.status import status_of
from armstream_schemas import ArmstreamError, parse_experiment
from testkit.console import pages
from testkit.engine import START, Rig
from testkit.relearning import relearn, relearning

ARMS = ["a", "b", "c"]
COMMON = {"reward": {"window": "2s"}, "holdout": 0.3, "metrics": {"cost": {}}}
SHAPES = {
    "plain": {"arms": ARMS},
    "features": {"arms": ARMS, "features": {"device": ["phone", "desk"]}},
    "items": {"arms": ARMS, "per_item": True},
    "any": {"arms": "any", "arm_features": {"price": {"min": 0, "max": 9}}},
    "ranking": {"arms": ARMS, "positions": 2, "policy": "thompson"},
    "actions": {"actions": {"price": {"min": 0, "max": 1}}, "baseline": {"price": 0.5}},
}
ROUND_MS, ROUND = 10_000, 60
BAD = period_of(START + 2 * ROUND_MS, START + 4 * ROUND_MS)


def begin(shape, **more):
    rig = Rig(2)
    rig.apply(**COMMON | SHAPES[shape] | more)
    rig.sent = 0
    return rig


def experiment(rig):
    return rig.catalog.entries["e"].experiment


def changed(rig, shape, **more):
    new = parse_experiment("e", COMMON | SHAPES[shape] | more)
    return plan_change("e", experiment(rig), new, reset=False, new_epoch=2, relearning=1).experiment


def send(rig, count=ROUND):
    """Decide and reward. Only "b" pays, but in the bad period all the others do."""
    first, rig.sent = rig.sent, rig.sent + count
    offer = [{"name": arm, "features": {"price": price}} for price, arm in enumerate(ARMS)]
    for number in range(first, rig.sent):
        features = {"device": ["phone", "desk"][number % 2]}
        arms = offer if experiment(rig).any_arms else None
        rig.context(str(number), features=features, item=f"item-{number % 3}", arms=arms)
    rig.run()
    is_bad = BAD.span[0] <= rig.now < BAD.span[1]
    for decision in rig.decisions[-count:]:
        for place in decision.get("ranking") or [decision]:
            arm = {"arm": place["arm"]} if "ranking" in decision else {}
            paid = (place.get("arm", "b") == "b") != is_bad and int(decision["id"]) % 4 > 0
            rig.reward(decision["id"], int(paid), metrics={"cost": 0.25}, **arm)
    rig.run()


def play(rig, rounds):
    for _ in range(rounds):
        send(rig)
        rig.run(ROUND_MS // 2)
        rig.run(ROUND_MS // 2)


def model(rig):
    return open_snapshot(experiment(rig), rig.snapshots.latest["e"])


def status(rig):
    return status_of("e", experiment(rig), rig.snapshots.latest["e"], rig.now)


def assert_counts(rig, outcomes):
    """The totals, means and lift are those of these outcomes, and no decision is pending."""
    ledger, shown = rig.ledger(), status(rig)
    assert shown.decisions == shown.outcomes == len(outcomes)
    places = [place for outcome in outcomes for place in outcome.get("ranking") or [outcome]]
    for name, arm in ledger.arms.items():
        rewards = [place["reward"] for place in places if place.get("arm", "") == name]
        assert (arm.pulls, arm.outcomes, arm.count) == (len(rewards),) * 3
        assert arm.reward_sum == pytest.approx(sum(rewards))
        assert arm.mean(experiment(rig)) == (pytest.approx(np.mean(rewards)) if rewards else None)
    assert sum(arm.sent for arm in ledger.metrics["cost"].values()) == 0.25 * len(places)
    policy, holdout = (
        [outcome["reward"] for outcome in outcomes if outcome["reason"] == reason]
        for reason in ("policy", "holdout")
    )
    assert (shown.lift.policy_outcomes, shown.lift.holdout_outcomes) == (len(policy), len(holdout))
    assert shown.lift.value == pytest.approx(np.mean(policy) - np.mean(holdout))


def assert_taught(rig, outcomes):
    """A model that counts has each of the policy's outcomes once, and none pending."""
    arms = model(rig)._strategy.arms
    for name, (count, total, _) in zip(arms.names, arms.sums.tolist(), strict=True):
        own = [one["reward"] for one in outcomes if (one["arm"], one["reason"]) == (name, "policy")]
        assert (count, total) == (len(own), sum(own))
    assert not any(arms.pending)


def outside(outcomes, period=BAD):
    return [one for one in outcomes if not period.span[0] <= one["time"] < period.span[1]]


@pytest.mark.parametrize("shape", SHAPES)
def test_whole_outcomes_give_the_columns_that_a_shard_sends(shape):
    rig = Rig(1)
    rig.apply(**COMMON | SHAPES[shape])
    rig.sent = 0
    play(rig, 1)
    updates = (read_update(record.value) for record in rig.logs["updates", 0])
    [sent] = (update.closed for update in updates if update.closed)
    outcomes = list(map(read_outcome, rig.outcome_records))
    made = closed_of(outcomes, rig.catalog.entries["e"].terms, model(rig))
    for place in (place for ranking in made.rankings for place in ranking):
        place.metrics = None
    assert made == sent


@pytest.mark.parametrize("expired", [0, ROUND])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_void_takes_a_period_out_and_an_undo_brings_it_back(shape, expired):
    rig = begin(shape)
    play(rig, 6)
    relearn(rig, with_void(experiment(rig), BAD), expired=expired)
    assert_counts(rig, outside(rig.outcomes))
    assert rig.ledger().voided == 2 * ROUND
    if shape in ("plain", "features"):
        assert_taught(rig, outside(rig.outcomes[expired:]))

    relearn(rig, without_void(experiment(rig), BAD), expired=expired)
    assert_counts(rig, rig.outcomes)
    assert rig.ledger().voided == 0
    assert not any(b"standby" in key for slot in (0, 1) for key in rig.stored("policies", slot))
    assert not any(b"relearning" in key for slot in (0, 1) for key in rig.stored("state", slot))


@pytest.mark.parametrize("shape", ["items", "any", "ranking"])
def test_after_a_void_the_model_prefers_the_arm_that_pays(shape):
    rig = begin(shape, notice_changes=False, min_exploration=0.9)
    play(rig, 4)
    offers = Offers(np.empty((1, 0), np.float32), [ARMS], ["item-1"])
    relearn(rig, with_void(experiment(rig), BAD))
    a, b, c = model(rig).predict(offers, rig.now)[0]
    assert b > 2 * max(a, c)


@pytest.mark.parametrize("expired", [0, ROUND])
@pytest.mark.parametrize("before", [0, 0.6])
def test_a_void_just_after_a_change_of_holdout_puts_no_older_outcome_in_the_lift(before, expired):
    rig = begin("plain", holdout=before)
    play(rig, 4)
    rig.apply(**COMMON | SHAPES["plain"])
    relearn(rig, with_void(experiment(rig), BAD), expired=expired)
    assert status(rig).lift is None
    play(rig, 1)
    assert status(rig).lift.policy_outcomes + status(rig).lift.holdout_outcomes == ROUND


@pytest.mark.parametrize(("lift_round", "kept_rounds"), [(1, 2), (4, 1)])
def test_a_void_keeps_to_a_lift_that_does_not_say_when_it_began(lift_round, kept_rounds):
    """Release 0.2.0 stored no such time. If the void may reach further back, the lift restarts."""
    rig = begin("plain", holdout=0)
    play(rig, lift_round)
    rig.apply(**COMMON | SHAPES["plain"])
    play(rig, 5 - lift_round)
    ledger = rig.ledger()
    ledger.holdout.first_decided = 0
    rig.snapshots.latest["e"].ledger = pack(ledger)
    for slot in range(rig.count):
        rig.restore(slot)
    relearn(rig, with_void(experiment(rig), BAD))
    play(rig, lift_round == 4)
    lift = status(rig).lift
    assert lift.policy_outcomes + lift.holdout_outcomes == kept_rounds * ROUND


@pytest.mark.parametrize("shape", SHAPES)
def test_the_console_shows_an_experiment_that_is_all_void(shape):
    rig = begin(shape)
    play(rig, 1)
    relearn(rig, with_void(experiment(rig), period_of(START, rig.now)))
    assert (status(rig).decisions, status(rig).lift) == (0, None)
    for page in pages(rig).experiments, pages(rig).experiment, pages(rig).trial:
        assert page({"name": "e"}).status_code == 200


def test_a_void_of_one_arm_leaves_the_others():
    rig = begin("plain")
    play(rig, 5)
    relearn(rig, with_void(experiment(rig), replace(BAD, arm="a")))
    kept = [one for one in rig.outcomes if one["arm"] != "a" or outside([one])]
    assert len(outside(rig.outcomes)) < len(kept) < len(rig.outcomes)
    assert_counts(rig, kept)
    assert_taught(rig, kept)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_period_in_the_future_never_counts(shape):
    rig = begin(shape, voided=[msgspec.to_builtins(BAD)])
    play(rig, 5)
    assert len(rig.outcomes) == 5 * ROUND
    assert_counts(rig, outside(rig.outcomes))
    if shape == "plain":
        assert_taught(rig, outside(rig.outcomes))


def test_a_period_that_kafka_has_only_in_part_restarts_the_totals_from_what_it_has():
    rig = begin("plain")
    play(rig, 6)
    relearn(rig, with_void(experiment(rig), BAD), expired=3 * ROUND, is_incomplete=True)
    assert_counts(rig, outside(rig.outcomes[3 * ROUND :]))


@pytest.mark.parametrize(
    ("shape", "change"),
    [
        ("plain", {"policy": "kl-ucb"}),
        ("plain", {"features": {"device": ["phone", "desk"]}}),
        ("features", {"features": {"device": {"buckets": 8}, "age": {"min": 0, "max": 99}}}),
        ("features", {"features": {}}),
        ("items", {"features": {"device": ["phone", "desk"]}}),
        ("any", {"arm_features": {"price": {"min": 0, "max": 3}, "brand": ["x", "y"]}}),
        ("ranking", {"policy": "squarecb", "features": {"device": ["phone", "desk"]}}),
        ("actions", {"features": {"device": ["phone", "desk"]}}),
    ],
)
def test_relearning_keeps_the_totals_the_lift_and_the_pending_decisions(shape, change):
    rig = begin(shape, keep_features="all")
    play(rig, 2)
    send(rig)
    before = status(rig)
    relearn(rig, changed(rig, shape, **change), expired=ROUND)
    assert (status(rig).lift, status(rig).outcomes) == (before.lift, before.outcomes)
    assert status(rig).model > before.model
    rig.run(ROUND_MS)
    play(rig, 1)
    assert_counts(rig, rig.outcomes)
    if shape in ("plain", "features"):
        assert_taught(rig, rig.outcomes[ROUND:])
    assert set(rig.snapshots.items) <= {("e", rig.catalog.lineage("e"))}


def test_new_weights_and_a_new_range_restate_every_outcome():
    rig = begin("plain")
    play(rig, 1)
    send(rig)
    reward = {"window": "2s", "range": [-1, 1]}
    relearn(rig, changed(rig, "plain", metrics={"cost": {"weight": -2}}, reward=reward))
    rig.finish()
    assert_counts(rig, [one | {"reward": one["reward"] - 0.5} for one in rig.outcomes])
    assert_taught(rig, [one | {"reward": (one["reward"] + 0.5) / 2} for one in rig.outcomes])


def test_locks_and_a_days_spend_outlive_a_relearning():
    limit = {"cost": {"at_most": 1_000, "per": "1d"}}
    rig = begin("plain", lock="1h", metrics=limit)
    play(rig, 2)
    for number in range(40):
        rig.context(f"first-{number}", unit=str(number))
    rig.run(1_000)
    rig.run(1_000)
    spent = rig.snapshots.latest["e"].spends[0].spent
    features = {"device": ["phone", "desk"]}
    relearn(rig, changed(rig, "plain", lock="1h", metrics=limit, features=features))
    assert rig.snapshots.latest["e"].spends[0].spent == pytest.approx(spent)
    for number in range(40):
        rig.context(f"again-{number}", unit=str(number))
    rig.run()
    arms = {decision["id"]: decision["arm"] for decision in rig.decisions}
    assert all(arms[f"first-{number}"] == arms[f"again-{number}"] for number in range(40))
    assert "locked" in {decision["reason"] for decision in rig.decisions[-40:]}


def test_a_crash_just_as_the_new_model_comes_into_force_teaches_nothing_twice():
    """The clock stands still, so the learner has no turn to save the last outcomes."""
    reward = {"window": "1h", "learn": "on_reward", "default": None}
    rig = begin("plain", reward=reward)
    play(rig, 1)
    command = relearning(rig, changed(rig, "plain", reward=reward, policy="ucb"))
    next(command), next(command)
    send(rig)
    while not experiment(rig).relearned:
        rig.run()
        next(command)
    for slot in range(rig.count):
        rig.restore(slot)
    rig.finish()
    assert_counts(rig, rig.outcomes)
    assert_taught(rig, rig.outcomes)


def test_a_command_that_has_stalled_is_refused_and_its_parked_outcomes_are_bounded(monkeypatch):
    monkeypatch.setattr(handover, "MOST_PARKED_BYTES", 5_000)
    rig = begin("plain", notice_changes=False)
    command = relearning(rig, changed(rig, "plain", policy="ucb"))
    next(command), next(command)
    play(rig, 6)
    parked = [value for slot in (0, 1) for value in rig.stored("state", slot).values()]
    assert 5_000 < sum(map(len, parked)) < sum(map(len, rig.outcome_records)) / 3
    for _ in range(10):
        next(command)
        rig.run()
    assert standby_of("e") not in rig.snapshots.latest
    assert_taught(rig, rig.outcomes)


@pytest.mark.parametrize(
    ("shape", "change", "cause"),
    [
        ("plain", {"per_item": True}, "items"),
        ("actions", {"actions": {"price": {"min": 0, "max": 2}}}, "other actions"),
    ],
)
def test_what_outcomes_cannot_teach_is_refused_with_the_reason(shape, change, cause):
    with pytest.raises(ArmstreamError, match=f"cannot be relearned.*{cause}.*--reset"):
        changed(begin(shape), shape, **change)
