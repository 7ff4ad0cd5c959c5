"""A model takes in a category that is added while it runs, whatever its policy and shape."""

import numpy as np
import pytest

from armstream.admin.categories import with_new_categories
from armstream.formats.experiments import lineage_of
from armstream.model import Model, Offers
from armstream_schemas import parse_experiment
from tests.policies.player import CONTEXTUAL, UNIT, Player

# The list that grows is neither the last nor the longest, so that columns have to move.
FEATURES = {"aisle": ["books", "games"], "age": UNIT, "device": ["phone", "tablet", "desk"]}
SHAPES = {
    **{policy: {"policy": policy} for policy in CONTEXTUAL},
    "squarecb": {"policy": "squarecb"},
    "mean leaves": {"policy": {"name": "ucb-tree", "leaves": "mean"}},
    "items": {"policy": "thompson", "per_item": True},
    "any arms": {"policy": "squarecb", "any_arms": True},
    "ranking": {"policy": "squarecb", "positions": 2},
    "ranking by a list policy": {"policy": "kernel-ucb", "positions": 2},
}


def shoppers(*aisles):
    def draw(rng, count):
        columns = (
            rng.choice(aisles, count).tolist(),
            rng.random(count).tolist(),
            rng.choice(FEATURES["device"], count).tolist(),
        )
        return [dict(zip(FEATURES, row, strict=True)) for row in zip(*columns, strict=True)]

    return draw


def chance(arm, context):
    """Only those who look at toys like the arm c, which all the others teach to be the worst."""
    rates = {"books": (0.6, 0.3, 0.1), "toys": (0.2, 0.2, 0.9)}
    return rates.get(context["aisle"], (0.3, 0.6, 0.1))["abc".index(arm)]


def grown(experiment, **lists):
    sections = {
        section: {
            name: lists.get(name, kind) for name, kind in getattr(experiment, section).items()
        }
        for section in ("features", "arm_features")
    }
    new = parse_experiment("x", {"arms": "any", **sections})
    return parse_experiment("x", with_new_categories(experiment, new))


def add(player, **lists):
    player.experiment = grown(player.experiment, **lists)
    player.model.configure(player.experiment)


def trained(shape):
    player = Player(features=FEATURES, min_exploration=0.01, **SHAPES[shape])
    player.play(chance, 1_500, 100, shoppers("books", "games", "unlisted", None))
    return player


@pytest.mark.parametrize("shape", SHAPES)
def test_old_predictions_stay_in_every_process(shape):
    player = trained(shape)
    old, stored = player.experiment, player.model.dump()
    contexts = shoppers("books", "games", "unlisted", None)(player.rng, 50)
    x = player.encode(contexts)
    before = player.means(x)

    for aisles in (["toys", "books", "games"], ["tools", "toys", "pets", "books", "games"]):
        add(player, aisle=aisles)
        assert lineage_of(player.experiment) == lineage_of(old)
        # A pending decision holds its row as it was encoded.
        np.testing.assert_array_equal(player.encode(contexts), x)
        for model in (
            player.model,
            Model(player.experiment, player.model.dump()),
            Model(player.experiment, stored),
            Model(old, player.model.dump()),
        ):
            assert model.predict(player.ask(x), player.now) == pytest.approx(before, abs=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_new_category_is_learnt_apart_from_unlisted_ones(shape):
    player = trained(shape)
    add(player, aisle=["books", "games", "toys"])
    everyone = shoppers("books", "games", "unlisted", "toys")
    player.play(chance, 2_000, 100, everyone)
    player.restart()
    player.play(chance, 2_000, 100, everyone)

    for aisle, best in {"toys": "c", "books": "a", "unlisted": "b"}.items():
        x = player.encode(shoppers(aisle)(player.rng, 100))
        assert "abc"[player.means(x).mean(axis=0).argmax()] == best


@pytest.mark.parametrize("shape", SHAPES)
def test_a_learner_that_is_behind_takes_a_new_category_as_unlisted(shape):
    player = trained(shape)
    ahead = Model(grown(player.experiment, aisle=["books", "games", "toys"]))
    toys, unlisted = (
        ahead.encode([b'{"aisle": "%b", "age": 0.5}' % aisle], 0)[0] for aisle in (b"toys", b"?")
    )
    assert toys[0, 0] != unlisted[0, 0]
    assert player.means(toys) == pytest.approx(player.means(unlisted), abs=0.1)
    player.model.learn(player.outcomes(["a"], toys, [1.0]))


@pytest.mark.parametrize("settings", [{"policy": "squarecb"}, {"policy": None, "per_item": True}])
@pytest.mark.parametrize("brands", [3, 100], ids=["joint", "apart"])
def test_arm_features_take_a_new_category(settings, brands):
    listed = [f"brand {number}" for number in range(brands)]
    arm_features = {"brand": listed, "colour": [f"colour {number}" for number in range(101)]}
    player = Player(**settings, any_arms=True, features=FEATURES, arm_features=arm_features)
    offer = {"a": {"brand": "brand 0"}, "b": {"brand": "brand 1"}, "c": {"brand": "unlisted"}}
    player.play({"a": 0.5, "b": 0.3, "c": 0.1}, 600, 100, shoppers("books", "games"), offer)
    before = player.means_of(offer, {"aisle": "games"})

    add(player, brand=["new", *listed], aisle=["books", "games", "toys"])
    player.restart()
    assert player.means_of(offer, {"aisle": "games"}) == pytest.approx(before)

    offer |= {name: {"brand": "new"} for name in "def"}
    rates = {"a": 0.5, "b": 0.3, "c": 0.1, **dict.fromkeys("def", 0.9)}
    player.play(rates, 1_000, 100, shoppers("books", "games"), offer)
    unseen = player.means_of({"x": {"brand": "new"}, "y": {"brand": "unlisted"}})
    assert unseen["x"] > unseen["y"] + 0.05


def test_a_tree_of_actions_takes_a_new_category():
    player = Player(
        "ucb-tree", "", features=FEATURES, actions={"price": UNIT}, baseline={"price": 0}
    )
    for _ in range(10):
        x = player.encode(shoppers("books", "games")(player.rng, 100))
        picks = player.model.draw(Offers(x), 0, player.rng)
        player.close(picks.arms, x, 1 - abs(picks.actions[:, 0] - 0.7), picks.actions)
    before = player.model.predict_actions(x, picks.actions)
    assert before.std() > 0

    add(player, aisle=["books", "games", "toys"])
    player.restart()
    assert player.model.predict_actions(x, picks.actions) == pytest.approx(before)


def test_a_limit_keeps_its_account():
    player = Player("kernel-ucb", features=FEATURES, metrics={"discount": {"at_most": 1}})
    player.model.spending.begin("discount")
    add(player, aisle=["books", "games", "toys"])
    player.restart()
    assert list(player.model.spending.accounts) == ["discount"]
    assert player.decide(player.encode([{"aisle": "toys"}])).arms
