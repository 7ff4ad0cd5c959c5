"""Many processes that decide one row at a time, from the same model."""

import numpy as np
import pytest

from armstream.model import Offers
from tests.policies.player import CONTEXTUAL, POLICIES, UNIT, Player

every_policy = pytest.mark.parametrize("policy", POLICIES)


class Given:
    """Randomness in which each row has numbers of its own."""

    def __init__(self, seeds):
        self.seeds = seeds

    def random(self, shape=None):
        if shape is None:
            return self.random((1, 1)).item()
        return np.array([np.random.default_rng(seed).random(shape[1:]) for seed in self.seeds])


@every_policy
def test_a_crowd_is_spread_about_as_a_batch_of_that_size(policy):
    player = Player(policy, features={})
    player.teach({"a": 0.5, "b": 0.495, "c": 0.1}, 200)
    batch = player.probabilities(1_024).mean(axis=0)
    (single,) = player.model.probabilities(Offers(player.visitors(1)), 0, crowd=1_024)
    assert single == pytest.approx(batch, abs=0.1)
    assert single[1] > 0.05
    assert single[2] < 0.15


@every_policy
def test_a_crowd_gets_the_probabilities_that_it_logs(policy):
    player = Player(policy, min_exploration=0.03)
    player.teach({"a": 0.5, "b": 0.45, "c": 0.4}, 40)
    x = player.visitors(1)
    (expected,) = player.model.probabilities(Offers(x), 0, crowd=256)
    draws = [player.model.draw(Offers(x), 0, player.rng, crowd=256) for _ in range(500)]
    arms = ["abc".index(draw.arms[0]) for draw in draws]
    assert [draw.probabilities[0] for draw in draws] == expected[arms].tolist()
    assert np.bincount(arms, minlength=3) / 500 == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("policy", CONTEXTUAL)
def test_a_crowd_without_exploration_plays_the_best_and_splits_ties(policy):
    player = Player({"name": policy, "exploration": 0}, features={})
    player.teach({"a": 0.5, "b": 0.5, "c": 0.1}, 100)
    (shares,) = player.model.probabilities(Offers(player.visitors(1)), 0, crowd=64)
    assert shares == pytest.approx([0.5, 0.5, 0], abs=1e-3)


@pytest.mark.parametrize("policy", ["ucb", "kl-ucb"])
def test_kept_probabilities_follow_the_crowd_the_pulls_and_the_outcomes(policy):
    player = Player(policy, "ab")
    player.teach({"a": 0.6, "b": 0.5}, 100)

    def chance_of_a(crowd):
        draw = player.model.draw(Offers(player.visitors(1)), 0, player.rng, crowd)
        return draw.probabilities[0] if draw.arms == ["a"] else 1 - draw.probabilities[0]

    assert chance_of_a(16) == 1
    assert 0.5 < (spread := chance_of_a(512)) < 1
    player.model.opened({"a": 10_000}, 0)
    assert chance_of_a(512) < spread - 0.1
    player.teach({"b": 0}, 10_000)
    assert chance_of_a(512) == 1


@pytest.mark.parametrize(
    "settings",
    [
        *({"policy": policy} for policy in POLICIES),
        {"policy": "ucb-tree", "arms": "", "actions": {"p": UNIT}, "baseline": {"p": 0}},
    ],
)
def test_a_row_with_its_own_seed_gets_the_same_draw_alone_or_in_a_batch(settings):
    player = Player(**settings)
    x, offers = player.visitors(30), [None, ["a", "b"], ["c", "b"]] * 10
    if player.experiment.arms:
        player.teach({"a": 0.5, "b": 0.5, "c": 0.5}, 10)
    together = player.model.draw(Offers(x, offers), 0, Given(range(30)), crowd=64)
    for row in range(30):
        alone = player.model.draw(Offers(x[[row]], [offers[row]]), 0, Given([row]), crowd=64)
        assert alone.arms == [together.arms[row]]
        assert alone.actions is None or (alone.actions == together.actions[row]).all()
