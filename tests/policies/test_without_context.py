import math

import numpy as np
import pytest

from armstream.model import Offers
from armstream.policies import Evidence
from armstream.policies.thompson import chance_of_best
from armstream_schemas.resolve import policy_class
from tests.policies.player import PLAIN, Player, share


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([1, 1, 2], [1, 3, 2]),
        ([1, 3, 40], [200, 300, 5_000]),
        ([90_000, 9, 1], [10_000, 2, 1]),
        ([5e6, 5.002e6, 30], [5e6, 5e6, 40]),
    ],
)
def test_thompsons_shares_are_those_of_drawing_from_the_posteriors(a, b):
    wins = np.random.default_rng(0).beta(a, b, (200_000, 3)).argmax(axis=1)
    shares = chance_of_best(np.array(a, float), np.array(b, float))
    assert shares == pytest.approx(np.bincount(wins, minlength=3) / 200_000, abs=0.01)


@pytest.mark.parametrize("scale", [0.02, 0.001])
def test_thompson_learns_revenue_however_wide_its_declared_range(scale):
    """The arm that sells less often earns more."""
    player, played = Player("thompson", ["cheap", "dear"], features={}), []
    x = player.encode([{}] * 100)
    for _ in range(100):
        arms = player.decide(x).arms
        dear = np.array(arms) == "dear"
        sold = player.rng.random(100) < np.where(dear, 0.1, 0.15)
        player.close(
            arms, x, sold * scale * np.where(dear, 3, 1) * player.rng.lognormal(0, 0.5, 100)
        )
        played += arms
    assert share("dear", played[5_000:]) > 0.9


def ucb_index(mean, pulls, t):
    return mean + math.sqrt(2 * math.log(t) / pulls)


def kl_index(mean, pulls, t):
    q = np.linspace(mean, 1, 20_000, endpoint=False)
    divergence = mean * np.log(mean / q) + (1 - mean) * np.log((1 - mean) / (1 - q))
    return q[pulls * divergence <= math.log(t)].max()


@pytest.mark.parametrize(("policy", "index"), [("ucb", ucb_index), ("kl-ucb", kl_index)])
def test_a_batch_is_divided_as_picks_in_a_row_would_be_counting_pending_pulls(policy, index):
    outcomes, clicks, pending = np.array([[50.0, 20, 30], [25, 8, 12], [0, 0, 25]])
    pulls, picks = outcomes + pending, np.zeros(3)
    for _ in range(100):
        bounds = map(index, clicks / outcomes, pulls + picks, [pulls.sum() + 100] * 3)
        picks[np.argmax(list(bounds))] += 1
    policy = policy_class(policy)(Player(policy).experiment)
    assert policy.shares(Evidence(outcomes, clicks, clicks, pending), 100) * 100 == pytest.approx(
        picks, abs=1
    )


@pytest.mark.parametrize("policy", PLAIN)
def test_learning_early_uses_open_windows_and_counts_each_reward_once(policy):
    early = Player(policy, "ab", features={}, reward={"learn": "early", "window": "1h"})
    at_close = Player(policy, "ab", features={})
    x = early.encode([{}] * 4_000)
    arms, rewards = ["a", "b"] * 2_000, np.array([0, 1] * 1_200 + [1, 0] * 200 + [0, 0] * 600)
    for player in (early, at_close):
        player.model.opened({"a": 2_000, "b": 2_000}, 0)
    early.model.opened({}, 1_000)
    paid = [arm for arm, reward in zip(arms, rewards, strict=True) if reward]
    early.model.hinted(paid, [1] * len(paid), [0] * len(paid))
    early.now = at_close.now = 3_000_000
    early.restart()
    assert early.probabilities()[0, 1] > 0.9
    assert at_close.probabilities()[0, 1] == 0.5

    early.close(arms, x, rewards, delays=[1_000 if it else None for it in rewards], hinted=rewards)
    at_close.close(arms, x, rewards)
    assert early.model.predict(Offers(x[:1]), 0)[0] == pytest.approx([0.1, 0.6])
    assert early.probabilities() == pytest.approx(at_close.probabilities())


def thompson_shares(sharpening, outcomes, clicks):
    experiment = Player({"name": "thompson", "sharpening": sharpening}).experiment
    outcomes, clicks = np.array(outcomes, float), np.array(clicks, float)
    evidence = Evidence(outcomes, clicks, clicks, 0 * outcomes)
    return policy_class("thompson")(experiment).shares(evidence, 1)


def test_sharpening_leaves_two_arms_alone():
    assert (thompson_shares(2, [99, 99], [9, 14]) == thompson_shares(0, [99, 99], [9, 14])).all()


@pytest.mark.parametrize(
    ("lead", "low", "high"), [(1e3, 1 / 7, 0.5), (1e5, 0.5, 0.7), (1e8, 0.99, 1)]
)
def test_sharpening_gives_an_unlucky_arm_its_chance_back_as_the_run_goes_on(lead, low, high):
    evidence = [lead, 100, 100, 100, 100], [lead / 10, 6, 4, 2, 0]
    kept = thompson_shares(2, *evidence) / thompson_shares(0, *evidence)
    assert kept[0] > 1
    assert ((low < kept[1:]) & (kept[1:] < high)).all()
