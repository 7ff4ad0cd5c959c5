import numpy as np
import pytest

from armstream_schemas import ArmstreamError
from tests.policies.player import POLICIES, UNIT, Player


def priced(policy="ucb-tree", features=None, floor=0.05, **action):
    return Player(
        policy,
        "",
        features=features or {"demand": UNIT},
        actions={"price": {"min": 5, "max": 50, **action}},
        baseline={"price": 20},
        min_exploration=floor,
    )


def play(player, rounds, best):
    """The reward falls with the distance from `best(demand)`."""
    actions = []
    for _ in range(rounds // 50):
        x = (
            player.rng.uniform(-0.1, 1.1, (50, len(player.model.experiment.features)))
            .clip(0, 1)
            .astype(np.float32)
        )
        draw = player.decide(x)
        chances = 1 - abs(draw.actions[:, 0] - best(x[:, 0])) / 25
        player.close(draw.arms, x, player.rng.random(50) < chances, actions=draw.actions)
        actions += draw.actions[:, 0].tolist()
    return actions


@pytest.mark.parametrize("features", [1, 4])
def test_the_best_action_follows_the_context(features):
    player = priced(features={f"x{i}": UNIT for i in range(features)})
    play(player, 6_000, lambda demand: 10 + 35 * demand)
    x = player.rng.random((500, features), np.float32)
    # The best single price is 8.75 away on average.
    assert abs(player.model.best_actions(x)[:, 0] - (10 + 35 * x[:, 0])).mean() < 5


@pytest.mark.parametrize("best", [5, 50])
def test_an_action_never_leaves_its_range(best):
    actions = play(priced(), 2_000, lambda _: best)
    assert 5 <= min(actions) < max(actions) <= 50
    assert abs(np.median(actions[1_000:]) - best) < 8


def test_a_stepped_action_takes_each_of_its_values_and_no_other():
    assert set(play(priced(step=7.5), 2_000, lambda _: 30)) == {5 + 7.5 * i for i in range(7)}


def test_the_logged_density_is_the_one_that_the_action_was_drawn_with():
    player = priced(floor=0.3)
    play(player, 1_000, lambda _: 30)
    draw = player.decide(np.full((40_000, 1), 0.4, np.float32))
    assert max(draw.probabilities) > 2 * min(draw.probabilities)
    # Weighed by one over the density, the draws in any interval measure its length.
    weights = 1 / np.array(draw.probabilities) / 40_000
    lengths, _ = np.histogram(draw.actions[:, 0], 5, (5, 50), weights=weights)
    assert lengths == pytest.approx([9] * 5, rel=0.06)


def test_restarts_give_the_same_actions():
    steady, restarted = priced(), priced()
    for _ in range(3):
        assert play(restarted, 300, lambda x: 40 * x) == play(steady, 300, lambda x: 40 * x)
        restarted.restart()


@pytest.mark.parametrize("policy", sorted(set(POLICIES) - {"ucb-tree"}))
def test_other_policies_refuse_actions(policy):
    with pytest.raises(ArmstreamError, match=r"cannot serve actions: .* Leave the policy out"):
        priced(policy)
