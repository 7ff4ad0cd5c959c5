"""`kernel-ucb` explores less while evidence is scarce, and only then."""

import numpy as np

from armstream.model import Offers, Shown
from tests.policies.player import Player


def share_of_the_second(thrift, rates, each):
    """Of as many further decisions as the two arms have had."""
    player = Player({"name": "kernel-ucb", "thrift": thrift}, "ab", features={})
    x = player.visitors(1).repeat(2 * each, axis=0)
    clicks = np.diff(np.floor(np.outer(np.arange(each + 1), rates) + 1e-9), axis=0).ravel()
    for rows in np.array_split(np.arange(2 * each), np.arange(1, 20) * (each // 10)):
        player.model.learn(
            Shown.of(
                player.model.experiment,
                ["a", "b"] * (len(rows) // 2),
                x[rows],
                clicks[rows],
                [0] * len(rows),
            )
        )
    return player.model.probabilities(Offers(x[:1]), 0, crowd=2 * each)[0, 1]


def saved(rates, each):
    return share_of_the_second(0, rates, each) - share_of_the_second(1, rates, each)


def test_a_trailing_arm_is_explored_less_while_clicks_are_few():
    assert saved([0.01, 0.009], 3_000) > 0.1


def test_the_saving_fades_as_clicks_add_up():
    # Both gaps are about half a standard error.
    assert 0 <= saved([0.2, 0.199], 50_000) < saved([0.2, 0.19], 500) / 5


def test_nothing_is_saved_where_rewards_are_common():
    assert abs(saved([0.6, 0.59], 500)) < 0.01
