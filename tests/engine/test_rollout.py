"""Only a share of units takes part, and the rest are in no figure."""

from collections import Counter
from hashlib import sha256

import pytest

from armstream.results.status import status_of
from testkit.engine import Rig

UNITS = [f"user-{number}" for number in range(600)]
TWO = {"arms": ["a", "b"]}
SHAPES = {
    "plain": (TWO, {}),
    "early": (TWO | {"reward": {"learn": "early"}}, {}),
    "features": (TWO | {"features": {"x": {"min": 0, "max": 1}}}, {"features": {"x": 0.5}}),
    "actions": ({"actions": {"x": {"min": 0, "max": 1}}, "baseline": {"x": 0}}, {}),
    "items": ({"arms": "any", "per_item": True}, {"arms": ["a", "b"], "item": "story"}),
    "ranking": ({"arms": ["a", "b", "c"], "positions": 2}, {}),
    "locks": (TWO | {"lock": "1h"}, {}),
}


def visit(rig, turn, units=UNITS, **fields):
    """Each unit's decision."""
    for unit in units:
        rig.context(f"{unit}/{turn}", unit=unit, **fields)
    rig.run()
    latest = {decision["id"]: decision for decision in rig.decisions}
    return {unit: latest[f"{unit}/{turn}"] for unit in units}


def who(decisions, *reasons):
    return {unit for unit, decision in decisions.items() if decision["reason"] in reasons}


def test_units_take_part_by_the_documented_hash_whatever_their_holdout():
    rig = Rig()
    rig.apply(**TWO, rollout=0.3, holdout=0.3, holdout_group="shop")
    decisions = visit(rig, 1)
    places = {unit: int.from_bytes(sha256(f"e:{unit}".encode()).digest()[4:8]) for unit in UNITS}
    excluded = who(decisions, "excluded")
    assert excluded == {unit for unit in UNITS if places[unit] >= 0.3 * 2**32}
    assert {(decisions[unit]["arm"], decisions[unit]["probability"]) for unit in excluded} == {
        ("a", 1)
    }
    rig.apply(**TWO, holdout=0.3, holdout_group="shop")
    assert who(visit(rig, 2), "holdout") - excluded == who(decisions, "holdout")


def test_the_holdout_is_a_share_of_those_who_take_part():
    rig = Rig()
    rig.apply(**TWO, rollout=0.5, holdout=0.5)
    reasons = Counter(decision["reason"] for decision in visit(rig, 1).values())
    assert reasons == pytest.approx({"excluded": 300, "holdout": 150, "policy": 150}, abs=35)


@pytest.mark.parametrize("shape", SHAPES)
def test_excluded_decisions_get_outcomes_and_change_no_result(shape):
    definition, fields = SHAPES[shape]

    def play(units):
        rig = Rig(1)
        rig.apply(**definition, rollout=0.5, holdout=0.3, metrics={"cost": {}})
        decisions = visit(rig, 1, units, **fields)
        for decision in decisions.values():
            paid = float(decision["reason"] == "excluded")
            arm = {"arm": decision["arm"]} if "ranking" in decision else {}
            rig.reward(decision["id"], paid, metrics={"cost": paid}, **arm)
        rig.finish()
        return rig, who(decisions, "excluded")

    rig, excluded = play(UNITS[:80])
    assert Counter(outcome["reason"] for outcome in rig.outcomes)["excluded"] == len(excluded) > 20
    assert (len(rig.outcomes), rig.dead_letters) == (80, [])
    experiment, ledger = rig.catalog.entries["e"].experiment, rig.ledger()
    status = status_of("e", experiment, rig.snapshots.latest["e"], rig.now)
    taking_part = 80 - len(excluded)
    assert (status.decisions, status.outcomes) == (taking_part, taking_part)
    assert (status.rollout, status.excluded, status.join.pending) == (0.5, len(excluded), 0)
    assert (status.lift.policy_mean, status.lift.holdout_mean) == (0, 0)
    assert {arm.reward_sum for arm in ledger.arms.values()} == {0}
    assert {totals.sent for totals in ledger.metrics["cost"].values()} == {0}


def test_with_nobody_taking_part_the_model_stays_empty():
    rig = Rig()
    rig.apply(**TWO, rollout=0)
    for decision in visit(rig, 1, UNITS[:30]).values():
        rig.reward(decision["id"])
    rig.finish()
    assert (len(rig.outcomes), rig.ledger().excluded, rig.ledger().arms) == (30, 30, {})


def test_raising_keeps_the_units_and_the_lift():
    rig = Rig()
    rig.apply(**TWO, rollout=0.3, holdout=0.3)
    before = visit(rig, 1)
    rig.finish()
    rig.apply(**TWO, holdout=0.3)
    after = visit(rig, 2)
    rig.finish()
    assert who(before, "policy") < who(after, "policy")
    assert who(before, "holdout") < who(after, "holdout")
    holdout = rig.ledger().holdout
    assert sum(holdout.counts) == len(who(before, "policy", "holdout")) + len(UNITS)
    assert sum(holdout.cohorts[1][:2]) == len(who(before, "excluded"))


def test_lowering_overrules_a_lock_but_not_an_open_id():
    rig, units = Rig(), UNITS[:60]
    rig.apply(**TWO, lock="1h")
    first = visit(rig, 1, units)
    rig.apply(**TWO, lock="1h", rollout=0.5)
    lowered = visit(rig, 2, units)
    assert 10 < len(who(lowered, "excluded")) < 50
    assert who(lowered, "excluded", "locked") == who(visit(rig, 1, units), "policy") == set(units)
    rig.apply(**TWO, lock="1h")
    again = visit(rig, 3, units)
    assert all(
        (again[unit]["arm"], again[unit]["reason"]) == (first[unit]["arm"], "locked")
        for unit in units
    )


def test_a_winner_reaches_only_those_who_take_part_and_a_pause_everyone():
    rig, units = Rig(), UNITS[:40]
    concluded = {"winner": "b", "time": "2027-01-01"}
    rig.apply(**TWO, rollout=0.5)
    excluded = who(visit(rig, 1, units), "excluded")
    rig.apply(**TWO, rollout=0.5, concluded=concluded)
    for turn in (1, 2):
        for unit, decision in visit(rig, turn, units).items():
            expected = ("a", "excluded") if unit in excluded else ("b", "concluded")
            assert (decision["arm"], decision["reason"]) == expected
    rig.apply(**TWO, rollout=0.5, paused=True)
    assert who(visit(rig, 3, units), "paused") == set(units)
