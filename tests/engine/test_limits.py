"""The engine counts a limit's spend, from decisions, reward events and outcomes, and shows it."""

import pytest

from testkit.console import pages, status
from testkit.engine import Rig

COSTS = {"none": 0, "coupon": 5}


def capped(at_most=500, **settings):
    rig = Rig()
    metrics = {"discount": {"at_most": at_most, "per": "1d"}}
    rig.apply(**{"arms": list(COSTS), "metrics": metrics, "reward": {"window": "3d"}} | settings)
    return rig


def shop(rig, batches, ms=2_000):
    first = len(rig.decisions)
    for _ in range(batches):
        start = len(rig.decisions)
        for id in range(start, start + 20):
            rig.context(id, unit=id % 100)
        rig.run()
        for made in rig.decisions[start:]:
            rig.reward(made["id"], metrics={"discount": COSTS[made["arm"]]})
        rig.run(300)
        rig.run(ms)
    return rig.decisions[first:]


def spent(decisions):
    return sum(COSTS[made["arm"]] for made in decisions)


def test_a_total_holds_before_any_window_has_closed():
    rig = capped()
    decisions = shop(rig, 40)
    [limit] = status(rig).limits
    assert not rig.outcomes
    assert 0 < spent(decisions) <= limit.spent <= 500


def test_locked_units_spend_too_and_get_the_baseline_once_the_total_is_reached():
    rig = capped(lock="1d", min_exploration=1)
    decisions = shop(rig, 40)
    assert any(made["reason"] == "locked" for made in decisions)
    assert 450 <= spent(decisions) <= 525
    assert {made["reason"] for made in decisions[-20:]} == {"paused"}
    assert "the baseline serves until" in status(rig).limits[0].detail_words


@pytest.mark.parametrize("restarts", [False, True])
def test_a_reset_does_not_let_a_period_spend_its_total_twice(restarts):
    eager = {"arms": list(COSTS), "lock": "1d", "min_exploration": 1, "reward": {"window": "3d"}}
    rig = capped(**eager)
    assert spent(shop(rig, 40)) >= 450
    for epoch in (2, 3):
        rig.apply(epoch=epoch, metrics={"discount": {"at_most": 500, "per": "1d"}}, **eager)
        for slot in range(rig.count * restarts):
            rig.restore(slot)
        rig.run()
    assert status(rig).decisions == 0
    assert spent(shop(rig, 10)) == 0
    rig.run(86_400_000)
    assert spent(shop(rig, 10)) > 0


def test_a_baseline_that_costs_too_much_is_a_problem():
    rig = capped(100, baseline="coupon", holdout=0.9, reward={"window": "1s"})
    shop(rig, 55)
    assert "limit" in [problem.cause for problem in status(rig).problems]


def test_units_outside_the_rollout_are_outside_the_limit():
    rig = capped(10**6, baseline="coupon", rollout=0.5, reward={"window": "1s"})
    decisions = shop(rig, 5)
    rig.run(5_000)
    rig.run(5_000)
    inside = [made for made in decisions if made["reason"] != "excluded"]
    assert status(rig).limits[0].spent == spent(inside) < spent(decisions)


def test_the_console_shows_the_spend_against_the_limit():
    rig = capped(metrics={"discount": {"at_most": 2}}, reward={"window": "1s"})
    shop(rig, 3)
    assert (
        f"{status(rig).limits[0].amount_words}</b>"
        in pages(rig).experiment({"name": "e"}).body.decode()
    )


def test_a_cautious_guess_neither_ends_the_period_nor_raises_a_problem():
    """Until it has outcomes, the arm that costs nothing counts as the dearest."""
    rig = capped(150, lock="1d", min_exploration=1, reward={"window": "5s"})
    decisions = shop(rig, 5)
    found = status(rig)
    assert spent(decisions) < 150
    assert not found.limits[0].is_reached
    shop(rig, 4)
    assert not status(rig).limits[0].is_too_low
