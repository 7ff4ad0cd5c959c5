"""Arms that contexts bring, items and rankings, through the engine."""

import json
from base64 import b64decode
from collections import Counter

import pytest

from armstream_schemas import limits
from testkit.engine import START

SHELF = {
    "arms": "any",
    "arm_features": {"price": {"min": 0, "max": 200}},
    "positions": 3,
    "reward": {"window": "1m"},
}
OFFER = [{"name": "sku-1", "features": {"price": 30}}, "sku-2", "sku-3", "sku-4"]
KEPT = {"device": "phone"}
RANKED = {"time": START, "ranking": [{"arm": arm, "probability": 1} for arm in "ab"]}


def arms_of(event):
    return [place["arm"] for place in event["ranking"]]


def test_a_ranking_has_one_outcome_with_a_reward_for_each_position(rig):
    rig.apply(**SHELF | {"reward": {"window": "1m", "combine": "sum", "range": [0, 10]}})
    rig.context("page", arms=OFFER)
    rig.run()
    [decision] = rig.decisions
    first, second, third = arms_of(decision)
    rig.reward("page", 2, arm=second)
    rig.reward("page", 3, arm=second)
    rig.reward("page", 1, arm=third)
    rig.finish()

    assert (decision["arm"], len({first, second, third})) == (first, 3)
    assert [it["probability"] for it in decision["ranking"]] == pytest.approx([1 / 4, 1 / 3, 1 / 2])
    [outcome] = rig.outcomes
    assert [it["reward"] for it in outcome["ranking"]] == [0, 5, 1]
    assert (outcome["reward"], outcome["status"]) == (6, "rewarded")
    assert outcome["arms"] == ["sku-1", "sku-2", "sku-3", "sku-4"]
    assert outcome["arm_features"] == {"sku-1": {"price": 30}}
    ledger = rig.ledger()
    assert (ledger.decisions, ledger.statuses) == (1, {"rewarded": 1})
    totals = {name: (it.pulls, it.outcomes, it.reward_sum) for name, it in ledger.arms.items()}
    assert totals == {first: (1, 1, 0), second: (1, 1, 5), third: (1, 1, 1)}


def test_fewer_arms_than_positions_give_a_shorter_ranking(rig):
    rig.apply(**SHELF)
    rig.context("short", arms=["a", "b", "a"])
    rig.context("long", arms=OFFER)
    rig.finish()
    assert {it["id"]: len(it["ranking"]) for it in rig.outcomes} == {"short": 2, "long": 3}


def test_a_reward_must_name_an_arm_of_the_ranking(rig):
    rig.apply(**SHELF)
    rig.context("page", arms=["a", "b"])
    rig.reward("page")
    rig.reward("page", arm="c")
    rig.finish()
    assert [it["reason"] for it in rig.dead_letters] == ["malformed", "unmatched"]
    assert rig.outcomes[0]["status"] == "defaulted"


def test_a_position_that_was_not_shown_is_no_failure(rig):
    rig.apply(**SHELF)
    rig.context("page", arms=["a", "b"])
    rig.reward("page", None, arm="b", shown=False)
    rig.finish()
    placed = {it["arm"]: (it["reward"], it.get("shown")) for it in rig.outcomes[0]["ranking"]}
    assert placed == {"a": (0, None), "b": (None, False)}
    assert {name: it.count for name, it in rig.ledger().arms.items()} == {"a": 1, "b": 0}


def test_a_pause_serves_the_order_offered_and_marks_a_repeat_that_differs(rig):
    rig.apply(**SHELF)
    for id in range(20):
        rig.context(id, arms=["d", "c", "b", "a"])
    rig.run()
    first = {it["id"]: arms_of(it) for it in rig.decisions}
    rig.apply(**SHELF, paused=True)
    for id in range(21):
        rig.context(id, arms=["d", "c", "b", "a"])
    rig.finish()

    assert [arms_of(it) for it in rig.decisions[20:]] == [["d", "c", "b"]] * 21
    mixed = {it["id"] for it in rig.outcomes if it.get("mixed")}
    assert mixed == {id for id, arms in first.items() if arms != ["d", "c", "b"]}


def test_positions_work_with_declared_arms(rig):
    rig.apply(arms=["a", "b", "c"], positions=2)
    rig.context(1)
    rig.context(2, arms=["c", "gone"])
    rig.finish()
    rankings = {it["id"]: arms_of(it) for it in rig.outcomes}
    assert (len(set(rankings["1"])), rankings["2"]) == (2, ["c"])


def test_a_ranking_made_elsewhere_is_kept_as_it_was_made(rig):
    rig.apply(**SHELF)
    ranking = [{"arm": "sku-3", "probability": 0.4}, {"arm": "sku-1", "probability": 0.7}]
    rig.context("page", arms=OFFER, decision={"time": rig.now, "ranking": ranking})
    rig.context("twice", arms=OFFER, decision={"time": rig.now, "ranking": ranking[:1] * 2})
    rig.finish()
    [decision] = rig.decisions
    assert (decision["arm"], decision["ranking"]) == ("sku-3", ranking)
    assert "twice" in rig.dead_letters[0]["detail"]


@pytest.mark.parametrize(
    ("fields", "reason", "word"),
    [
        ({"item": "story"}, "no_eligible_arm", "lists its arms"),
        ({"arms": ["a"]}, "malformed", "item"),
        ({"arms": ["a"], "item": {"not": "text"}}, "malformed", "item"),
        ({"arms": ["a", "b"], "item": "story", "decision": RANKED}, "malformed", "positions"),
        ({"arms": ["a", ""], "item": "story"}, "malformed", "name"),
        ({"arms": [{"name": "a", "features": 3}], "item": "story"}, "malformed", "features"),
    ],
)
def test_a_context_that_lacks_what_its_experiment_needs_is_a_dead_letter(rig, fields, reason, word):
    rig.apply(arms="any", per_item=True)
    rig.context(1, **fields)
    rig.finish()
    [letter] = rig.dead_letters
    assert (letter["reason"], word in letter["detail"], rig.decisions) == (reason, True, [])


def test_each_item_learns_its_own_arm(rig):
    rig.apply(arms="any", per_item=True, reward={"window": "1s"})
    best = {"7": "h1", "story": "h2"}
    for turn in range(8):
        before = len(rig.decisions)
        for number in range(40):
            rig.context(f"{turn}-{number}", item=[7, "story"][number % 2], arms=["h1", "h2", "h3"])
        rig.run()
        for it in rig.decisions[before:]:
            rig.reward(it["id"], int(best[it["item"]] == it["arm"]))
        rig.run(2_000)
        rig.run(2_000)
    assert sum(best[it["item"]] == it["arm"] for it in rig.decisions[-40:]) >= 36
    assert Counter(it["item"] for it in rig.outcomes) == {"7": 160, "story": 160}
    assert {name: it.pulls for name, it in rig.ledger().arms.items()} == {"": 320}


def test_a_lock_goes_by_unit_and_item(rig):
    rig.apply(arms="any", per_item=True, lock="1h")
    for turn in range(2):
        for item in range(20):
            rig.context(f"{turn}-{item}", unit="ann", item=item, arms=["a", "b", "c"])
        rig.run()
    first, second = rig.decisions[:20], rig.decisions[20:]
    assert {it["reason"] for it in first} == {"policy"}
    assert {it["reason"] for it in second} == {"locked"}
    assert {it["item"]: it["arm"] for it in first} == {it["item"]: it["arm"] for it in second}


def test_a_flood_of_names_keeps_the_ledger_small_and_its_totals_exact(rig):
    rig.apply(arms="any", positions=2, reward={"window": "1s"})
    for number in range(1_500):
        rig.context(number, arms=[f"a{number}", f"b{number}"])
    rig.finish()
    arms = rig.ledger().arms.values()
    assert len(arms) <= limits.RETIRED_ARMS
    assert (sum(it.pulls for it in arms), sum(it.outcomes for it in arms)) == (3_000, 3_000)


def test_experiments_of_one_holdout_group_hold_out_the_same_units(rig):
    for name, group in ("a", "shop"), ("b", "shop"), ("c", None):
        rig.apply(name, arms=["x", "y"], holdout=0.3, holdout_group=group)
        for unit in range(100):
            rig.context(unit, name, unit=unit)
    rig.run()
    a, b, c = (
        {it["id"] for it in rig.decisions if (it["experiment"], it["reason"]) == (name, "holdout")}
        for name in "abc"
    )
    assert a == b != c


def test_undeclared_features_can_be_kept_out_of_every_topic(rig):
    rig.apply(arms=["a", "b"], features={"device": ["phone"]}, keep_features="declared", lock="1h")
    for id in range(9):
        features = {"device": "phone", "email": "ann@example.com"}
        arms = ["a", {"name": "b", "features": {"seller": "ann@example.com"}}]
        rig.context(id, features=features, arms=arms, unit=f"u{id}", partition=0)
    rig.context("refused", features=features, unit=1.5, arms="not a list")
    rig.run()
    rig.context("as text", features=json.dumps(features))
    rig.finish()
    payloads = [json.loads(b64decode(it["payload_base64"])) for it in rig.dead_letters]
    assert [it["features"] for it in payloads] == [KEPT, None]
    written = [it.value or b"" for at, log in rig.logs.items() if at[0] != "contexts" for it in log]
    assert any(b"phone" in it for it in written)
    assert not any(b"ann@" in it for it in [*written, json.dumps(rig.outcomes).encode()])
    assert [it["features"] for it in rig.outcomes] == [KEPT] * 9


@pytest.mark.parametrize(
    ("paused", "served", "reason"), [(False, "b", "concluded"), (True, "a", "paused")]
)
def test_a_concluded_experiment_serves_its_winner_unless_it_is_paused(rig, paused, served, reason):
    concluded = {"winner": "b", "time": "2026-01-01"}
    rig.apply(arms=["a", "b"], holdout=0.5, concluded=concluded, paused=paused)
    for id in range(20):
        rig.context(id)
    rig.run()
    assert {(it["arm"], it["reason"]) for it in rig.decisions} == {(served, reason)}
