from pathlib import Path

import pytest
from gateway import pay

from armstream_producers import Client


@pytest.mark.parametrize(("route", "reward"), [("south", 1), ("west", 0)])
def test_a_payment_takes_the_chosen_route_and_says_whether_it_was_accepted(route, reward):
    bandit = Client.offline(Path(__file__).with_name("experiments.yaml"))
    bandit.force("route", route)

    assert pay(bandit, charge=lambda route: route == "south") == route

    [sent] = bandit.rewards
    assert (sent.id, sent.reward) == (bandit.decisions[0].id, reward)
