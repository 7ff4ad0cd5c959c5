"""`min_share` and `max_share` hold for every policy and shape, after every other stage."""

from collections import Counter

import numpy as np
import pytest

from armstream.model import Model, Offers, Shown
from armstream.model.shares import within
from armstream_schemas import ArmstreamError, parse_experiment

ARMS = [{"name": "a", "max_share": 0.5}, "b", {"name": "c", "min_share": 0.2}]
X = {"x": {"min": 0, "max": 1}}


def teach(model, rates, rounds=600, time=0):
    rng, arms = np.random.default_rng(time), list(rates) * rounds
    x = np.zeros((len(arms), len(model.experiment.features)), np.float32)
    rewards = rng.random(len(arms)) < list(rates.values()) * rounds
    times, items = [time] * len(arms), ["hat"] * len(arms)
    model.learn(Shown.of(model.experiment, arms, x, rewards, times, items=items), is_live=True)


def taught(arms=ARMS, **settings):
    model = Model(parse_experiment("e", {"arms": arms, **settings}))
    teach(model, {"a": 0.9, "b": 0.6, "c": 0.3})
    return model


def offers(model, rows=1, arms=()):
    x = np.zeros((rows, len(model.experiment.features)), np.float32)
    return Offers(x, arms, ["hat"] * rows)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"policy": "ucb"},
        {"policy": "epsilon-greedy"},
        {"features": X},
        {"features": X, "policy": "ucb-tree"},
        {"per_item": True},
        {"positions": 2},
        {"goal": "winner"},
        {"min_exploration": 0.9},
        {"min_exploration": 0},
    ],
    ids=str,
)
def test_shares_are_met_and_logged_truly(settings):
    model = taught(**settings)
    [chances] = model.probabilities(offers(model), 0, crowd=4_000)
    assert chances.sum() == pytest.approx(1)
    assert chances[0] <= 0.5 + 1e-9
    assert chances[2] >= 0.2 - 1e-9
    picks = model.draw(offers(model, 4_000), 0, np.random.default_rng(0))
    inverse = Counter()
    for arm, probability in zip(picks.arms, picks.probabilities, strict=True):
        inverse[arm] += 1 / probability / 4_000
    assert [inverse["a"], inverse["c"]] == pytest.approx([1, 1], abs=0.1)
    assert picks.arms.count("a") < 2_100
    assert picks.arms.count("c") > 720


def test_a_ranking_is_free_below_its_first_position():
    model = taught(positions=2)
    rankings = model.draw(offers(model, 500), 0, np.random.default_rng(0)).rankings
    seconds = [second.probability for _, second in rankings if second.arm == "a"]
    assert min(seconds) > 0.8


def test_caps_that_add_up_to_less_than_one_are_scaled_up_in_each_offer():
    arms = [{"name": "a", "max_share": 0.3}, {"name": "b", "max_share": 0.1}, "c"]
    model = taught(arms)
    chances = model.probabilities(offers(model, 3, [["a", "b"], ["b"], ["c", "a"]]), 0)
    assert chances.round(6).tolist() == [[0.75, 0.25], [1, 0], [0.7, 0.3]]


def test_an_arm_that_is_down_gets_only_probes_whatever_its_minimum_and_the_others_caps():
    arms = [{"name": "a", "max_share": 0.3}, {"name": "b", "max_share": 0.3}, ARMS[2]]
    model = Model(parse_experiment("e", {"arms": arms}))
    for time in range(30):
        teach(model, {"a": 0.97, "b": 0.94, "c": 0.9 if time < 20 else 0}, 50, time)
    [chances] = model.probabilities(offers(model), 0)
    assert 0 < chances[2] < 0.02
    assert chances[0] == pytest.approx(chances[1])
    for time in range(30, 40):
        teach(model, {"a": 0.97, "b": 0.94, "c": 0.9}, 50, time)
    assert model.probabilities(offers(model), 0)[0, 2] == pytest.approx(0.4)


def test_any_bounds_that_can_be_met_are():
    rng = np.random.default_rng(0)
    weights = rng.random((2_000, 6)) ** 12 + 1e-9
    least = rng.dirichlet(np.ones(7), 2_000)[:, :6] * (rng.random((2_000, 6)) < 0.5)
    most = least + rng.random((2_000, 6)) ** 3
    most *= np.maximum(1 / most.sum(axis=1, keepdims=True), 1)
    shares = within(weights, least, most, np.ones((2_000, 1)))
    assert np.allclose(shares.sum(axis=1), 1)
    assert ((least - 1e-9 <= shares) & (shares <= most + 1e-9)).all()


@pytest.mark.parametrize(
    ("arms", "cause"),
    [
        ([{"name": "a", "min_share": 0.6}, {"name": "b", "min_share": 0.5}], "adds up to 1.1"),
        ([{"name": "a", "min_share": 0.6, "max_share": 0.5}, "b"], "must not exceed max_share"),
        ([{"name": "a", "max_share": 0}, "b"], "max_share"),
    ],
)
def test_bounds_that_cannot_be_met_are_refused(arms, cause):
    with pytest.raises(ArmstreamError, match=cause):
        parse_experiment("e", {"arms": arms})


def test_arms_that_are_never_in_date_together_may_each_be_promised_most():
    old, new = {"name": "a", "until": "2027-01-01"}, {"name": "b", "from": "2027-01-01"}
    model = taught([old | {"min_share": 0.8}, new | {"min_share": 0.8}, "c"])
    assert model.probabilities(offers(model), 2 * 10**12)[0, 1] >= 0.8
