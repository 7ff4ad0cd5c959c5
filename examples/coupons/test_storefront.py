from pathlib import Path

import pytest
from storefront import offers_for

from armstream_producers import Client


@pytest.fixture
def bandit():
    return Client.offline(Path(__file__).with_name("experiments.yaml"))


def test_the_discount_is_the_coupons_value(bandit):
    bandit.force("coupon", "twenty-five-off")
    bandit.force("shipping", "express-only")
    assert offers_for(bandit, "ann") == (25, "express-only")


def test_both_decisions_name_the_customer_so_that_orders_can_find_them(bandit):
    offers_for(bandit, "ann")
    assert [context.unit for context in bandit.contexts] == ["ann", "ann"]
    assert bandit.rewards == []


def test_a_customer_who_is_held_out_gets_neither_offer(bandit):
    held_out = []
    for customer in range(50):
        offers = offers_for(bandit, customer)
        if bandit.decisions[-1].reason == "holdout":
            held_out.append(offers)
    assert set(held_out) == {(0, "standard")}
