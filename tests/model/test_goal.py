import msgspec
import numpy as np
import pytest

from armstream.formats.experiments import lineage_of, read_stored, write_stored
from armstream.model import Model, Offers, Shown
from armstream_schemas import ArmstreamError, parse_experiment

ARMS = {"arms": ["a", "b", "c"], "min_exploration": 0}
DEVICES = {"features": {"device": ["phone", "desk"]}}


def taught(**settings):
    """A model that is sure of `a`."""
    model = Model(experiment := parse_experiment("e", ARMS | settings))
    arms, rewards = ["a", "b", "c"] * 2_000, [1.0, 0.0, 0.0] * 2_000
    x, _ = model.encode([b'{"device": "phone"}'] * len(arms), 0)
    model.learn(Shown.of(experiment, arms, x, rewards, [0] * len(arms)))
    return model, x


@pytest.mark.parametrize("settings", [{}, {"policy": "ucb"}, DEVICES])
def test_the_rivals_keep_a_fifth_and_the_logged_probability_is_the_true_one(settings):
    model, x = taught(goal="winner", **settings)
    picks = model.draw(Offers(x[:2_000]), 0, np.random.default_rng(0))
    logged = dict(zip(picks.arms, picks.probabilities, strict=True))
    assert logged == pytest.approx({"a": 0.8, "b": 0.1, "c": 0.1})
    assert picks.arms.count("a") == pytest.approx(1_600, abs=60)


def test_only_the_arms_on_offer_are_rivals():
    model, x = taught(goal="winner")
    found = model.probabilities(Offers(x[:2], [["a", "c"], ["a"]]), 0)
    assert found == pytest.approx(np.array([[0.8, 0.2], [1, 0]]))


def test_the_goal_keeps_the_model_and_is_stored_only_when_it_is_not_the_default():
    usual, winner = (parse_experiment("e", ARMS | {"goal": goal}) for goal in ("reward", "winner"))
    assert lineage_of(usual) == lineage_of(winner)
    assert "goal" not in msgspec.json.decode(write_stored(usual, frozenset())[0])
    assert read_stored("e", *write_stored(winner, winner.given_keys)).goal == "winner"
    model, x = taught()
    assert model.probabilities(Offers(x[:1]), 0)[0, 0] > 0.999
    model.configure(winner)
    assert model.probabilities(Offers(x[:1]), 0)[0, 0] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (ARMS | {"positions": 2}, "its own best ranking"),
        (ARMS | {"per_item": True}, "each item"),
        (ARMS | {"arm_features": {"size": [1, 2]}}, "its arms' features"),
        ({"arms": "any"}, "its own arms"),
        ({"actions": {"price": {"min": 0, "max": 9}}, "baseline": {"price": 5}}, "no runner-up"),
    ],
)
def test_it_is_refused_where_no_arm_can_win(settings, reason):
    with pytest.raises(ArmstreamError, match=f"goal: winner.*{reason}"):
        parse_experiment("e", settings | {"goal": "winner"})
