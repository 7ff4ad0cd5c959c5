import numpy as np
import pytest

from armstream.offline.simulation.race import Settings, Simulation, even_split
from armstream.results import bounds
from armstream_producers.worlds import WORLDS, Means
from armstream_producers.worlds.plain import INSTANCE_A
from armstream_schemas.resolve import policy_names


def play(world, policy=None, **settings):
    world = WORLDS[world]() if isinstance(world, str) else world
    return Simulation([world], policy, Settings(**settings)).play()


def test_rounds_outside_a_rollout_are_in_no_figure():
    world = Means([0.1, 0.9])
    result = Simulation([world], None, Settings(rounds=2_000, rollout=0.2)).play()
    # The baseline loses 0.8 in each of the 1,600 other rounds.
    assert result.regret < 20
    assert result.reward == pytest.approx(0.9, abs=0.06)
    assert sum(result.shares.values()) == pytest.approx(1)


@pytest.mark.parametrize("policy", policy_names())
def test_every_policy_learns_in_the_simulator(policy):
    world = Means([0.2, 0.8], rounds=2_000)
    result = play(world, policy, batch=20)
    assert result.regret < even_split([world], None) / 2
    assert result.regret == pytest.approx(0.6 * 2_000 * result.shares["arm-0"])


def test_a_seed_repeats_its_result_and_another_does_not():
    first, again, other = (play("a", rounds=300, runs=2, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.curves, again.curves)
    assert not {*first.curves[:, -1]} & {*other.curves[:, -1]}


@pytest.mark.parametrize(
    ("policy", "low", "high"), [("ucb", 1_400, 1_650), ("thompson:sharpening=0", 90, 160)]
)
def test_instance_a_has_its_known_regret(policy, low, high):
    assert low < play("a", policy, runs=3, min_exploration=0, batch=200).regret < high


@pytest.mark.parametrize("means", [INSTANCE_A, [0.7, 0.4], [0.5, 0.3, 0.1]])
def test_mean_regret_stays_under_each_bound_all_the_way(means):
    k = 4 / (means[0] - means[1]) ** 2 + 1
    world, settings = Means(means, rounds=8_000), {"runs": 3, "min_exploration": 0}
    for policy, limits in {
        "ucb": [bounds.ucb_bound, bounds.ucb_gap_free_bound],
        f"epsilon-greedy:k={k}": [
            lambda n, means: bounds.greedy_bound(n, means, k),
            lambda n, means: bounds.greedy_root_bound(n, means, k),
        ],
    }.items():
        result = play(world, policy, **settings)
        tightest = [min(limit(int(n), means) for limit in limits) for n in result.rounds[1:]]
        assert result.bounds[1:] == pytest.approx(tightest)
        assert np.all(result.curves.mean(axis=0)[1:] < tightest)


@pytest.mark.parametrize("setting", [{"delay": 1_000}, {"batch": 1_000}])
def test_nothing_is_learned_before_the_delay_or_the_batch_is_over(setting):
    curve = play(Means([0, 1]), rounds=2_000, min_exploration=0, **setting).curves[0]
    assert curve[100] == pytest.approx(500, abs=50)
    assert curve[200] - curve[110] < 10


def test_a_reward_that_misses_its_window_teaches_nothing():
    result = play(Means([0, 1]), rounds=500, runs=8, delay=1, reward_delay=1e9, batch=10)
    assert result.shares["arm-0"] == pytest.approx(0.5, abs=0.1)


def test_the_floor_costs_its_share_of_an_even_split():
    result = play(Means([0, 1]), rounds=5_000, min_exploration=0.2)
    assert result.regret == pytest.approx(500, rel=0.15)


@pytest.mark.parametrize(
    ("world", "shared", "without", "with_it"),
    [
        ("delayed", {"rounds": 20_000, "runs": 3}, {}, {"learn": "early"}),
        ("drift", {"runs": 2}, {}, {"half_life": "30m"}),
        ("weekly", {}, {"blind": True}, {}),
        ("sleeping", {"rounds": 2_000}, {"blind": True}, {}),
        ("mortal", {}, {"blind": True}, {}),
        (
            "returning",
            {"rounds": 5_000, "runs": 6, "policy": "thompson:sharpening=0"},
            {},
            {"lock": "10m"},
        ),
    ],
)
def test_each_variant_halves_regret_in_its_world(world, shared, without, with_it):
    assert play(world, **shared, **with_it).regret < play(world, **shared, **without).regret / 2


def test_equal_arms_with_unequal_delays_tie_when_learning_early():
    # While the first window is open, a learner that ignored delays would starve the slow arm.
    result = play("uneven", learn="early", rounds=10_000, runs=30, batch=100)
    assert result.shares["arm-1"] == pytest.approx(0.5, abs=0.12)


def test_a_lock_holds_an_arm_until_it_is_over():
    result = play(Means([0.5, 0.5, 0.5]), rounds=100, lock="100s")
    assert max(result.shares.values()) == 1
    assert max(play(Means([0.5] * 3), rounds=100, lock="2s").shares.values()) < 1


def test_a_lock_gives_way_to_an_arm_that_sleeps():
    # Only an arm that is asleep can lose more than 0.4 in a round.
    result = play("sleeping", rounds=200, lock="1h")
    assert np.diff(result.curves[0]).max() <= 0.4 + 1e-9


def test_a_policy_over_finite_arms_gets_a_grid_of_prices():
    assert len(play("price", "linucb", rounds=100).shares) == 10
    assert play("price", rounds=100, lock="5s").shares == {}


def test_past_tests_are_averaged_each_at_its_own_length():
    tests = [Means([0, 1], rounds=1_000), Means([0.5, 0.5], rounds=3_000)]
    result = Simulation(tests, "ucb", Settings(min_exploration=1, batch=500)).play()
    assert result.rounds[-1] == 2_000
    assert even_split(tests, None) == 250
    assert result.regret == pytest.approx(250, abs=25)
