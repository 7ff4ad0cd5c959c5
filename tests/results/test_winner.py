import random

import pytest

from armstream.results.results import Results
from armstream.results.winner import leader_of
from testkit.console import play, status
from testkit.engine import Rig

AB = {"arms": ["a", "b"]}
DEVICES = AB | {"features": {"device": ["phone", "desk"]}}
PRICE = {"actions": {"price": {"min": 0, "max": 10, "step": 0.1}}, "baseline": {"price": 5}}


def leader_after_traffic(definition, chance_of_click, batches=10):
    rig, luck = Rig(slots=1), random.Random(0)
    rig.apply(**definition, reward={"window": "1s"}, min_exploration=0.3)
    for _ in range(batches):
        made = len(rig.decisions)
        for id in range(made, made + 100):
            rig.context(id, features={"device": "phone" if id % 2 else "desk"})
        rig.run()
        for it in rig.decisions[made:]:
            chance = chance_of_click(it.get("arm") or it["action"]["price"], int(it["id"]) % 2)
            rig.reward(it["id"], int(luck.random() < chance))
        rig.run()
        rig.run(2_000)
    rig.finish()
    results = Results(rig.catalog.entries["e"].experiment, rig.snapshots.latest["e"])
    return leader_of(results, rig.now)


@pytest.mark.parametrize("definition", [AB, DEVICES, DEVICES | {"policy": "thompson"}])
def test_an_arm_that_is_best_for_everyone_wins(definition):
    leader = leader_after_traffic(definition, lambda arm, _: 0.7 if arm == "b" else 0.2)
    assert (leader.winner, leader.claim) == ("b", "best")


def test_the_winning_action_is_near_the_peak_and_on_a_step():
    winner = leader_after_traffic(PRICE, lambda price, _: 0.9 - 0.25 * abs(price - 7), 20).winner
    assert winner["price"] == round(winner["price"], 1) == pytest.approx(7, abs=1)


@pytest.mark.parametrize(
    ("definition", "chance_of_click", "cause"),
    [
        (AB, lambda *_: 0.5, "too early to tell"),
        (PRICE, lambda *_: 0.5, "too early to tell"),
        (DEVICES, lambda arm, phone: [[0.1, 0.5], [0.9, 0.1]][phone][arm == "b"], "no one winner"),
        (
            DEVICES | {"policy": "thompson"},
            lambda arm, phone: [[0.1, 0.4], [0.95, 0.05]][phone][arm == "b"],
            "depends on the context",
        ),
        (AB | {"arm_features": {"x": [1, 2]}}, lambda arm, _: arm == "b", "its arms' features"),
    ],
)
def test_there_is_no_winner_among_equals_or_where_it_depends(definition, chance_of_click, cause):
    evidence, winner, *_ = leader_after_traffic(definition, chance_of_click)
    assert (winner, cause in evidence) == (None, True)


def test_the_engine_tells_the_contest_of_offers_locks_and_the_holdout():
    """`b` and `c` always pay, but half of the units are not offered `c`."""
    rig = Rig(slots=2)
    rig.apply(arms=["a", "b", "c"], reward={"window": "3s"}, lock="1h", holdout=0.2, goal="winner")

    def context(rng):
        unit = int(rng.integers(3_000))
        return {"unit": f"u{unit}"} | ({"arms": ["a", "b"]} if unit % 2 else {})

    play(rig, lambda decision, *_: decision["arm"] != "a", size=150, step_ms=5_000, context=context)
    found, contest = status(rig), rig.ledger().contest
    drawn = sum(outcome["reason"] == "policy" for outcome in rig.outcomes)
    assert 0.9 * drawn < contest.moments[0] <= drawn < 0.8 * len(rig.outcomes)
    assert [arm.mean_reward for arm in found.arms] == [0, 1, 1]
    assert all(arm.is_compared for arm in found.arms)
    assert found.verdict.claim != "best"
    against_c = contest.gaps(1).radius[2]
    assert against_c < 0.5, "the offers that lacked `c` must not count as contexts that it missed"


def test_an_arm_that_is_down_is_no_winner_whatever_it_earned_before():
    rig, winners = Rig(slots=1), []
    rig.apply(**AB, reward={"window": "1h", "learn": "on_reward", "default": None})
    for phase, rates in enumerate([{"a": 0.8, "b": 0.3}, {"a": 0, "b": 0.3}]):
        for turn in range(300):
            for arm, rate in rates.items():
                id, decision = f"{phase}-{turn}-{arm}", {"arm": arm, "probability": 0.5}
                rig.context(id, decision=decision | {"time": rig.now})
                rig.reward(id, int(turn % 10 < 10 * rate))
        rig.run()
        rig.run(2_000)
        winners.append(status(rig).verdict.winner)
    assert winners == ["a", None]
