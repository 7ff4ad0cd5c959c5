import numpy as np
import pytest

from armstream.model import Offers, Shown
from armstream.policies.tree import trees
from armstream_schemas import ArmstreamError
from tests.policies.player import CONTEXTUAL, UNIT, Player, share

every_policy = pytest.mark.parametrize("policy", CONTEXTUAL)
DEVICES = np.float32([[0], [1]])


def best_arms(player, contexts):
    return player.model.predict(Offers(player.encode(contexts)), 0).argmax(axis=1).tolist()


@every_policy
def test_numbers_and_categories_are_learned(policy):
    def chance(arm, context):
        return {"a": context["age"], "b": 0.4, "c": 0.1 + 0.9 * (context["device"] == "phone")}[arm]

    player = Player(policy, min_exploration=0.01)
    player.play(chance, 4_000)
    contexts = [{"age": age, "device": "desktop"} for age in (0.9, 0.05)]
    assert best_arms(player, [*contexts, {"age": 0.3, "device": "phone"}]) == [0, 1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_the_default_learns_swapped_click_rates_of_3_and_4_percent(seed):
    player = Player(
        None, "ab", seed, features={"device": ["phone", "desktop"]}, min_exploration=0.01
    )
    x, right = np.tile(DEVICES, (500, 1)), []
    for _ in range(100):
        arms = player.decide(x).arms
        right.append((np.array(arms) == "b") == x[:, 0])
        player.close(arms, x, player.rng.random(1_000) < 0.03 + 0.01 * right[-1])
    assert np.reshape(right[80:], (-1, 2)).mean(axis=0).min() > 0.85


@pytest.mark.parametrize("policy", ["kernel-ucb", "ucb-tree"])
def test_an_arm_that_is_best_where_two_features_agree_is_learned(policy):
    def corners(rng, count):
        return [{"x": x, "y": y} for x, y in rng.random((count, 2)).tolist()]

    def chance(arm, context):
        return 0.5 if arm == "a" else 0.1 + 0.8 * ((context["x"] > 0.5) == (context["y"] > 0.5))

    player = Player(policy, "ab", features={"x": UNIT, "y": UNIT})
    player.play(chance, 3_000, contexts=corners)
    assert best_arms(player, [{"x": x, "y": y} for x in (0.2, 0.8) for y in (0.2, 0.8)]) == [
        1,
        0,
        0,
        1,
    ]


@every_policy
def test_a_cycle_feature_learns_a_rhythm(policy):
    player = Player(policy, "ab", features={"hour": {"cycle": "1000s"}})

    def chance(arm, _):
        return 0.2 + 0.6 * ((arm == "a") == (player.now % 1_000_000 < 500_000))

    last = player.play(chance, 4_000, batch=20)[3_000:]
    assert share("a", last[50:450]) > 0.9
    assert share("b", last[550:950]) > 0.9


@every_policy
def test_pending_pulls_turn_traffic_to_other_arms(policy):
    player = Player(policy, "ab")
    player.teach({"a": 0.5, "b": 0.5}, 20)
    rows = player.visitors(200)[:, None]

    def chances_of_a():
        return np.array([player.model.probabilities(Offers(row), 0)[0, 0] for row in rows])

    before = chances_of_a()
    player.model.opened({"a": 1_000}, 0)
    after = chances_of_a()
    assert (after <= before).all()
    assert after.mean() < 0.85 * before.mean()


@every_policy
def test_it_needs_no_features(policy):
    arms = Player(policy, "ab", features={}).play({"a": 0.2, "b": 0.7}, 1_000)
    assert share("b", arms[500:]) > 0.9


@every_policy
def test_rewards_without_noise_on_columns_that_repeat_each_other_stay_sound(policy):
    player = Player(policy, "ab", features={"device": ["phone", "desktop"], "same": ["p", "d"]})
    x = np.tile(DEVICES.repeat(2, axis=0), (5_000, 2))
    for _ in range(10):
        rewards = 1.0 * (x[:, 0] == np.arange(20_000) % 2)
        player.model.learn(
            Shown.of(player.model.experiment, ["a", "b"] * 10_000, x, rewards, [0] * 20_000)
        )
    assert player.model.predict(Offers(x[1:3]), 0).clip(0, 1) == pytest.approx(np.eye(2), abs=0.01)
    assert (player.model.probabilities(Offers(x[1:3]), 0) == np.eye(2)).all()


def test_kernel_ucb_finds_no_pattern_in_pure_noise():
    player = Player("kernel-ucb", features={f"x{i}": UNIT for i in range(8)})
    x = player.rng.random((6_000, 8), np.float32)
    for rows in np.split(x, 20):
        player.model.learn(
            Shown.of(
                player.model.experiment,
                list("abc") * 100,
                rows,
                1.0 * (player.rng.random(300) < 0.3),
                [0] * 300,
            )
        )
    # Without shrinking, 73 terms fitted to 2,000 outcomes would stray by 0.09.
    assert player.model.predict(Offers(x), 0).std() < 0.04


@every_policy
def test_learning_early_is_refused(policy):
    with pytest.raises(ArmstreamError, match="cannot serve learn: early"):
        Player(policy, reward={"learn": "early"})


@every_policy
def test_a_model_that_would_be_too_large_is_refused(policy):
    features = {f"c{i}": {"buckets": 256} for i in range(4)}
    with pytest.raises(ArmstreamError, match="the limit is 50 MB"):
        Player(policy, [f"arm{i}" for i in range(2_000)], features=features)


def test_trees_stop_at_their_cap_on_memory(monkeypatch):
    monkeypatch.setattr(trees, "TREE_BYTES", 20_000)
    player = Player(
        {"name": "ucb-tree", "max_leaves": 4_096, "lipschitz": 100}, "a", features={"x": UNIT}
    )
    x = player.rng.random((20_000, 1), np.float32)
    player.model.learn(
        Shown.of(player.model.experiment, ["a"] * 20_000, x, x[:, 0].astype(float), [0] * 20_000)
    )
    assert 30 < len(np.unique(player.model.predict(Offers(x), 0))) <= 20_000 / 296


def test_a_tree_names_its_main_split():
    features = {"age": {"min": 0, "max": 80}, "x": UNIT, "y": UNIT}
    player = Player("ucb-tree", "a", features=features, reward={"range": [0, 10]})
    x = player.rng.random((1_000, 3), np.float32)
    player.model.learn(
        Shown.of(player.model.experiment, ["a"] * 1_000, x, 1.0 * (x[:, 0] >= 0.5), [0] * 1_000)
    )
    young, old = player.model.describe()
    assert young.startswith("a where age < 40: mean reward 0 ")
    assert old.startswith("a where age ≥ 40: mean reward 10 ")
