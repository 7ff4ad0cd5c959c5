"""Contexts that each offer their own arms."""

import numpy as np
import pytest

from armstream.model import Offers
from armstream.model import model as model_module
from armstream.model import offers as offers_module
from armstream.policies.ucb import UCB
from tests.policies.player import PLAIN, POLICIES, Player

ARMS = list("abcdefgh")
RATES = {arm: 0.3 + 0.02 * i for i, arm in enumerate(ARMS[:-1])}  # The last arm is new.


def own_offers(rng, count):
    return [rng.permutation(ARMS)[: rng.integers(1, 9)].tolist() for _ in range(count)]


@pytest.mark.parametrize("policy", PLAIN)
def test_each_offer_is_divided_as_an_experiment_of_just_those_arms_would_be(policy):
    player = Player(policy, ARMS, min_exploration=0.05)
    player.teach(RATES, 200)
    offers = own_offers(player.rng, 200)
    matrix = player.chances(player.visitors(200), offers)
    for offer, row in zip(offers[::5], matrix[::5], strict=True):
        player.set_arms(offer)
        alone = player.model.probabilities(Offers(player.visitors(1)), 0, crowd=200)[0]
        assert row[[ARMS.index(arm) for arm in offer]] == pytest.approx(alone, abs=1e-6)


def test_a_subclass_with_its_own_shares_is_given_one_offer_at_a_time(monkeypatch):
    class Last(UCB):
        def shares(self, evidence, picks):
            return np.eye(len(evidence.outcomes))[-1]

    monkeypatch.setattr(model_module, "policy_class", lambda name: Last)
    player = Player("ucb", ARMS)
    player.teach(dict.fromkeys(ARMS, 0.5), 10)
    offers = own_offers(player.rng, 50)
    assert player.model.draw(Offers(player.visitors(50), offers), 0, player.rng).arms == list(
        map(max, offers)
    )


@pytest.mark.parametrize("policy", POLICIES)
def test_unknown_removed_ended_and_repeated_arms_in_an_offer_are_ignored(policy):
    player = Player(policy, "abcde", min_exploration=0.1)
    player.teach({arm: RATES[arm] for arm in "abcde"}, 30)
    player.set_arms(["a", "b", "c", {"name": "d", "until": "1970-01-02"}])
    player.now = 2 * 86_400_000
    assert set(player.model.known_arms) == set("abcde")
    untidy = player.probabilities(offered=["z", "b", "e", "a", "d", "b"])
    assert (untidy == player.probabilities(offered=["a", "b"])).all()


@pytest.mark.parametrize("policy", POLICIES)
def test_a_batch_taken_in_blocks_logs_its_true_probabilities(policy, monkeypatch):
    monkeypatch.setattr(offers_module, "MENU_CELLS", 100)
    player = Player(policy, ARMS, min_exploration=0.05)
    player.teach(RATES, 40)
    x, offers = player.visitors(100), own_offers(player.rng, 100)
    matrix, draw = (
        player.chances(x, offers),
        player.model.draw(Offers(x, offers), 0, player.rng),
    )
    assert all(arm in offer for arm, offer in zip(draw.arms, offers, strict=True))
    assert draw.probabilities == pytest.approx(matrix[range(100), list(map(ARMS.index, draw.arms))])
