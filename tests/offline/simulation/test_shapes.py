"""Items, arm features, rankings and rewards by unit in the simulator."""

import numpy as np
import pytest

from armstream.decide.holdout import is_held_out
from armstream.offline.simulation.race import Settings, Simulation, even_split
from armstream.offline.simulation.run import NAME
from armstream_producers.worlds import WORLDS, Contexts, Means, Stories, World
from armstream_producers.worlds.revenue import Coupon
from armstream_schemas import ArmstreamError

# Each story has the other's best headline, so only a model for each item does well.
OPPOSITES = [Means([0, 1], rounds=500), Means([1, 0], rounds=500)]


def play(world, **settings):
    return Simulation([world], None, Settings(**{"batch": 20, **settings})).play()


@pytest.mark.parametrize(
    "name", ["headlines", "prices", "products", "shelf", "shelf-plain", "coupon"]
)
def test_the_default_policy_beats_an_even_split(name):
    world = WORLDS[name]()
    rounds = 20_000 if name == "headlines" else 4_000
    assert play(world, rounds=rounds, batch=200).regret < 0.8 * even_split([world], rounds)


@pytest.mark.parametrize("name", ["prices", "shelf"])
def test_an_even_split_is_what_a_full_floor_comes_to(name):
    world = WORLDS[name]()
    result = play(world, rounds=3_000, batch=500, min_exploration=1)
    assert result.regret == pytest.approx(even_split([world], 3_000), rel=0.05)


def test_each_item_learns_its_own_arm_unless_the_policy_is_blind():
    world = Stories(OPPOSITES, at_once=2)
    assert play(world).regret < 40
    assert play(world, blind=True).regret > 400


def test_items_learn_nothing_before_the_delay_is_over():
    curve = play(Stories(OPPOSITES, at_once=2), delay=500, min_exploration=0).curves[0]
    assert curve[100] == pytest.approx(250, abs=35)
    assert curve[200] - curve[110] < 10


@pytest.mark.parametrize("world", [Means([0, 1]), Stories([Means([0, 1])], at_once=1)])
def test_the_holdout_gets_the_baseline(world):
    assert play(world, rounds=1_000, holdout=0.3).regret == pytest.approx(300, abs=50)


@pytest.mark.parametrize("policy", ["thompson", "pooled-thompson"])
def test_the_holdout_teaches_nothing(policy):
    class Misleading(World):
        """The baseline pays for those who are held out, and for nobody else."""

        def contexts(self, seed, numbers):
            return Contexts(units=[f"unit-{number}" for number in numbers])

        def chances(self, seed, numbers):
            units = self.contexts(seed, numbers).units
            return np.array([[is_held_out(NAME, unit, 0.5), 0.3] for unit in units])

    world, settings = (
        Misleading("misleading", ["a", "b"]),
        Settings(rounds=1_000, holdout=0.5, batch=50),
    )
    assert Simulation([world], policy, settings).play().shares["b"] > 0.4


def test_a_lock_holds_an_arm_for_each_item():
    world = Stories([Means([0, 1], rounds=100)] * 30, at_once=30)
    # A story that is locked to its bad headline loses all of its 100 rounds.
    regret = play(world, lock="1d", batch=100).regret
    assert regret % 100 == 0
    assert 500 < regret < 2_500


def test_a_lock_holds_a_ranking():
    world = WORLDS["shelf-plain"]()
    assert max(play(world, rounds=200, lock="1d").shares.values()) == 1
    assert max(play(world, rounds=200).shares.values()) < 1


def test_with_a_half_life_an_item_follows_a_change():
    class Turning(Stories):
        def chances(self, seed, numbers):
            return np.where(numbers[:, None] < 2_000, [0.8, 0.4], [0.4, 0.8])

    world = Turning([Means([0, 0], rounds=4_000)], at_once=1)
    steady, forgetting = play(world, batch=50), play(world, batch=50, half_life="3m")
    assert forgetting.regret < steady.regret / 2


def test_a_reward_by_unit_goes_to_the_shoppers_latest_decision():
    # A lone shopper sees many coupons before each order, so the orders say nothing about them.
    lone, crowd = (play(Coupon(n), rounds=6_000, runs=3, batch=100).regret for n in (1, 2_000))
    assert crowd < lone / 1.5


def test_rewards_by_unit_are_not_learned_early():
    with pytest.raises(ArmstreamError, match="cannot play them with --learn early"):
        play(Coupon(), learn="early")


@pytest.mark.parametrize("policy", ["thompson", "epsilon-greedy:k=5", "ucb", "kl-ucb"])
def test_count_policies_learn_each_item(policy):
    world = Stories(OPPOSITES, at_once=2)
    assert Simulation([world], policy, Settings(batch=20)).play().regret < 100


@pytest.mark.parametrize(
    "policy",
    ["thompson", "epsilon-greedy:k=5", "ucb", "kl-ucb", "linucb", "kernel-ucb", "ucb-tree"],
)
def test_policies_for_one_arm_also_rank(policy):
    world = WORLDS["shelf-plain"]()
    result = Simulation([world], policy, Settings(rounds=4_000, batch=200)).play()
    assert result.regret < 0.9 * even_split([world], 4_000)
