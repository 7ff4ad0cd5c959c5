"""A limit holds in every process, and the policy earns what it can within it."""

import pytest

from armstream.results.limits import limits_of
from armstream_schemas import ArmstreamError, parse_experiment
from testkit.spending import (
    DAY,
    HOUR,
    MINUTE,
    PLAIN,
    SEGMENTED,
    Coupons,
    Market,
    day_and_night,
    totals,
)

DAILY = {"at_most": 3_000, "per": "1d"}


def limit_of(shop):
    [limit] = limits_of(shop.entry.experiment, shop.snapshots.latest["e"].spends, shop.now)
    return limit


def daily(market=PLAIN, clients=1, **settings):
    return Coupons(market, 0, clients, HOUR // 2, **{"limit": DAILY} | settings)


@pytest.mark.parametrize(
    ("market", "settings", "least"),
    [
        (PLAIN, {}, 0.97),
        (PLAIN, {"policy": "ucb"}, 0.95),
        (PLAIN, {"policy": "kl-ucb"}, 0.95),
        (PLAIN, {"policy": "epsilon-greedy"}, 0.9),
        (PLAIN, {"per_item": True}, 0.95),
        (PLAIN, {"holdout": 0.3, "baseline": "b"}, 0.95),
        (PLAIN, {"goal": "winner"}, 0.9),
        (SEGMENTED, {}, 0.95),
        (SEGMENTED, {"policy": "linucb"}, 0.95),
        (SEGMENTED, {"policy": "ucb-tree"}, 0.9),
        (SEGMENTED, {"policy": "squarecb"}, 0.95),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_limit_on_the_mean_is_kept_and_used_well(market, settings, least):
    shop = Coupons(market, limit={"at_most": 0.4}, **settings)
    count, value, cost = totals(shop.play([250] * 100))
    assert cost / count <= 0.4 * 1.02
    assert value / count >= least * market.best_value(0.4)
    assert limit_of(shop).spent == pytest.approx(cost / count, rel=0.02)


def test_a_total_is_spread_over_each_day():
    shop = daily(clients=4, late=2)
    for _ in range(2):
        day = shop.play(day_and_night(12_000, 48))
        assert 0.85 * 3_000 < totals(day)[2] <= 1.05 * 3_000
        assert totals(day[-12:])[2] > 0.08 * 3_000


def test_once_the_total_is_reached_the_baseline_serves_until_the_period_ends():
    shop = daily(clients=16, arms=["a", "b", {"name": "c", "min_share": 0.5}])
    shop.play([250] * 30)
    assert limit_of(shop).is_reached
    assert totals(shop.steps)[2] < 1.05 * 3_000
    shop.decisions.clear()
    shop.play([50] * 18)
    served = {pair for made in shop.decisions for pair in zip(made.arms, made.reasons, strict=True)}
    assert served == {("a", "paused")}
    assert (shop.now % DAY, limit_of(shop).spent, limit_of(shop).is_reached) == (0, 0, False)
    shop.play([100])
    assert set(shop.decisions[-1].reasons) == {"policy"}


def test_raising_a_total_that_was_reached_takes_effect_at_once():
    shop = daily()
    shop.play([250] * 20)
    shop.apply(limit=DAILY | {"at_most": 500})
    assert totals(shop.play([250] * 2))[2] == 0
    shop.apply(limit=DAILY)
    assert totals(shop.play([250] * 26))[2] > 1_000
    assert totals(shop.steps)[2] < 1.05 * 3_000


def test_a_total_that_is_added_counts_what_the_period_has_cost():
    shop = daily(limit=None)
    shop.play([160] * 10)
    shop.apply(limit=DAILY)
    shop.play([100] * 38)
    assert totals(shop.steps[:10])[2] > 1_000
    assert totals(shop.steps)[2] == pytest.approx(3_000, rel=0.08)


@pytest.mark.parametrize("heard", [0, 12])
def test_clients_that_are_cut_off_spend_a_bounded_amount(heard):
    shop = daily(clients=2, arms=["a", "b", {"name": "c", "min_share": 0.2}])
    shop.play([100] * heard)
    shop.is_cut_off = True
    spent = totals(shop.play([1_000] * 25))[2]
    assert spent < 0.2 * 3_000 or not heard
    assert totals(shop.play([100] * 100))[2] == 0


def test_a_client_that_is_cut_off_keeps_to_a_mean():
    shop = Coupons(PLAIN, limit={"at_most": 0.3})
    shop.play([250] * 40)
    shop.is_cut_off = True
    count, _, cost = totals(shop.play([100] * 200))
    assert cost / count == pytest.approx(0.3, rel=0.15)


def test_a_new_arm_counts_as_the_dearest_until_it_has_outcomes():
    shop = daily(late=6, arms=["a", "b"])
    shop.play([250] * 20)
    shop.apply(limit=DAILY, arms=["a", "b", "c"])
    shop.play([250] * 28)
    assert totals(shop.steps)[2] <= 1.05 * 3_000


def test_a_limit_that_no_arm_can_meet_gives_the_cheapest_and_says_so():
    shop = Coupons(Market([[0.5, 0.2]], [[4, 2]]), step_ms=MINUTE, limit={"at_most": 0.1})
    shop.play([200] * 20)
    assert shop.decisions[-1].arms.count("b") > 190
    assert limit_of(shop).is_too_low


@pytest.mark.parametrize(
    ("limit", "settings", "cause"),
    [
        ({"per": "1d"}, {}, "metrics.cost.per: .*give at_most"),
        ({"at_most": 0}, {}, "metrics.cost.at_most"),
        ({"at_most": 1, "per": "7h"}, {}, "counted from midnight"),
        ({"at_most": 1, "per": "30s"}, {}, "counted from midnight"),
        ({"at_most": 1}, {"arms": "any"}, "declared arms and one position, since"),
        ({"at_most": 1}, {"positions": 2}, "depend on its position"),
        ({"at_most": 1}, {"arms": [], "actions": {"x": {"min": 0, "max": 1}}, "baseline": {"x": 0}},
         "no separate arms"),
    ],
)  # fmt: skip
def test_a_limit_that_cannot_be_served_is_refused(limit, settings, cause):
    with pytest.raises(ArmstreamError, match=cause):
        parse_experiment("e", {"arms": ["a", "b"], "metrics": {"cost": limit}} | settings)
