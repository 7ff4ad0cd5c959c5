"""What squarecb learns from features, names and positions, and how it stays bounded."""

import numpy as np
import pytest

from armstream.model import Shown
from armstream.policies.crosses import regression
from armstream_schemas import ArmstreamError
from armstream_schemas.resolve import model_basis
from tests.policies.player import Player

DAY = 86_400_000
PRICE = {"price": {"min": 0, "max": 200}}
DEVICE = {"device": ["phone", "desktop"]}
VISITS = [{"device": "phone"}, {"device": "desktop"}] * 100
DOZEN = {f"n{it}": {"min": 0, "max": 1} for it in range(6)} | {
    f"c{it}": list("abcdef") for it in range(6)
}


def best(chances):
    return max(chances, key=chances.get)


def shop_of(policy="squarecb", arms="any", **settings):
    settings = {"features": {}, "min_exploration": 0.01} | settings
    return Player(policy, arms, any_arms=arms == "any", **settings)


def names_of(shop):
    shop.model.dump()
    return shop.model._policy.regression.names.names


@pytest.mark.parametrize("joint_terms", [640, 3], ids=["joint", "apart"])
@pytest.mark.parametrize(
    ("feature", "for_phones", "for_desktops"),
    [({"min": 0, "max": 5_000}, 10, 60), ({"buckets": 64}, "acme", "orbit")],
)
def test_a_new_arm_is_judged_by_its_features_in_the_context(
    feature, for_phones, for_desktops, joint_terms, monkeypatch
):
    monkeypatch.setattr(regression, "JOINT_TERMS", joint_terms)
    shop = shop_of(features=DEVICE, arm_features={"f": feature}, min_exploration=0.3)
    suits = {"phone": for_phones, "desktop": for_desktops}
    arms = {f"{device}{it}": {"f": value} for device, value in suits.items() for it in range(20)}
    shop.play(
        lambda arm, visit: 0.2 + 0.4 * arm.startswith(visit["device"]),
        5 * len(VISITS),
        len(VISITS),
        VISITS,
        arms,
    )
    new = {device: {"f": value} for device, value in suits.items()}
    for device in suits:
        assert shop.chances_of(new, {"device": device})[device] > 0.8


@pytest.mark.parametrize("shape", [{}, {"arms": list("abcd"), "positions": 2}])
def test_without_arm_features_the_best_name_depends_on_the_context(shape):
    shop = shop_of(features={"age": {"min": 0, "max": 100}}, **shape)
    slopes = {"a": -0.008, "b": 0.008, "c": 0, "d": 0}
    ages = [{"age": age} for age in range(100)]
    shop.play(
        lambda arm, visit: 0.45 + slopes[arm] * (visit["age"] - 50), 1_500, 100, ages, list(slopes)
    )
    assert [best(shop.chances_of(list(slopes), {"age": age})) for age in (10, 90)] == ["a", "b"]


def test_a_name_makes_up_for_what_its_features_miss():
    shop, arms = shop_of(arm_features=PRICE), {name: {"price": 30} for name in "abcd"}
    shop.play(lambda arm, _: 0.6 if arm == "c" else 0.3, 800, 100, [{}], arms)
    assert shop.chances_of(arms)["c"] > 0.9


def test_an_arm_is_not_blamed_for_a_low_position():
    shop, rng = shop_of(positions=2), np.random.default_rng(0)
    for _ in range(20):
        # The better arm is nearly always second, where it earns less than the other does first.
        names = ["worse", "better"] * 180 + ["better", "worse"] * 20
        positions = np.arange(400) % 2
        rates = np.where(np.array(names) == "better", 0.6, 0.4) * 0.4**positions
        rewards = 1.0 * (rng.random(400) < rates)
        shop.model.learn(
            Shown.of(
                shop.model.experiment,
                names,
                np.empty((400, 0)),
                rewards,
                [0] * 400,
                positions=positions,
            )
        )
        shop.model.dump()
    assert shop.means_of(["worse", "better"]) == pytest.approx(
        {"worse": 0.4, "better": 0.6}, abs=0.07
    )


def test_rare_clicks_are_learned_and_one_lucky_click_is_not_believed():
    shop, arms = shop_of(), list("abcde")
    shop.play(lambda arm, _: 0.02 if arm == "c" else 0.007, 10_000, 1_000, [{}], arms)
    assert shop.chances_of(arms)["c"] > 0.8
    shop.tell(["lucky"] * 5, [1, 0, 0, 0, 0])
    assert shop.means_of(["lucky"])["lucky"] < 0.03


def test_the_unit_of_revenue_does_not_matter():
    def chances(size):
        shop = shop_of(arm_features=PRICE, positions=2)
        arms = {str(price): {"price": price} for price in range(0, 200, 20)}
        shop.play(lambda arm, _: int(arm) / 600, 300, 100, [{}], arms, size)
        return shop.chances_of(arms)

    assert chances(0.0005) == pytest.approx(chances(1.0), rel=1e-3)


def test_a_missing_number_counts_as_typical_and_not_as_the_middle_of_its_range():
    shop = shop_of(arm_features=PRICE, min_exploration=1)
    arms = {str(price): {"price": price} for price in range(10, 40)}
    shop.play(lambda arm, _: int(arm) / 50, 2_000, 2_000, [{}], arms)
    assert shop.means_of({"new": {}})["new"] == pytest.approx(0.49, abs=0.04)


def test_a_stale_model_sends_no_herd_to_an_arm_that_it_hardly_knows():
    shop = shop_of()
    shop.tell(["good", "bad"] * 2_000, [1, 0, 0, 0, 1, 1, 0, 0] * 500)
    shop.tell(["lucky"] * 5, 1)
    means, chances = (
        shop.means_of(["good", "bad", "lucky"]),
        shop.chances_of(["good", "bad", "lucky"]),
    )
    assert best(means) == "lucky"
    assert chances == pytest.approx({"good": 0.5, "bad": 0, "lucky": 0.5}, abs=0.01)
    chances = shop.chances_of(["bad", "new-1", "new-2", "new-3"])
    assert list(chances.values()) == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.01)


def test_other_positions_and_other_declared_features_keep_the_model():
    def declared(*prices):
        return [{"name": f"p{at}", "features": {"price": it}} for at, it in enumerate(prices)]

    shop = shop_of(arms=declared(*range(0, 200, 10)), arm_features=PRICE, positions=2)
    names, basis = shop.experiment.arm_names, model_basis(shop.experiment)
    shop.play(lambda arm, _: 0.8 - int(arm[1:]) / 25, 500, 100, [{}], names)
    assert shop.chances_of(["p1", "p18"])["p1"] > 0.9

    shop.set_arms(declared(*range(190, -10, -10)), positions=4)
    shop.model.load(shop.model.dump())
    assert model_basis(shop.experiment) == basis
    assert shop.chances_of(["p1", "p18"])["p18"] > 0.9
    shop.play(lambda *_: 0.5, 100, 100, [{}], names)
    assert len(shop.rank(shop.ask(shop.encode([{}]), names))[0]) == 4


def test_a_flood_of_names_grows_nothing_and_spares_the_busy_ones():
    shop, sizes = shop_of({"name": "squarecb", "max_names": 100}), set()
    shop.tell(["good", "bad"] * 200, [1, 0] * 200)
    for wave in range(10):
        shop.tell([f"flood-{wave}-{it:03}" for it in range(300)], 0)
        sizes.add(len(shop.model.dump()))
    assert (len(names_of(shop)), len(sizes)) == (100, 1)
    assert names_of(shop)[:2] == ["good", "bad"]
    assert shop.chances_of(["good", "bad", "new"])["good"] > 0.9


@pytest.mark.parametrize(("arms", "kept"), [("any", ["b"]), (["a", "b"], ["a", "b"])])
def test_a_quiet_name_is_forgotten_unless_it_is_declared(arms, kept):
    shop = shop_of(arms=arms, positions=2)
    for shop.now, name, known in (
        (0, "a", ["a"]),
        (29 * DAY, "b", ["a", "b"]),
        (31 * DAY, "b", kept),
    ):
        shop.tell([name], 1)
        assert names_of(shop) == known


def test_learning_solves_once_for_a_snapshot_and_loading_never_does(monkeypatch):
    shop, solved, solve = shop_of(arm_features=PRICE), [], np.linalg.solve
    monkeypatch.setattr(np.linalg, "solve", lambda *given: solved.append(1) or solve(*given))
    for _ in range(50):
        shop.tell(["a", "b"], [1, 0])
    assert not solved
    shop.model.load(shop.model.dump())
    assert shop.chances_of(["a", "b"])["a"] > 0.9
    assert len(solved) == len(["joint", "names"])


def test_a_dozen_features_crossed_with_brands_make_a_small_model():
    arm_features = PRICE | {"brand": {"buckets": 64}, "kind": list("abcdefgh"), "new": ["true"]}
    shop = shop_of(features=DOZEN, arm_features=arm_features, positions=3)
    arms = {brand: {"brand": brand, "price": 30} for brand in ("acme", "b", "c", "d", "e")}
    shop.play(lambda arm, _: 0.7 if arm == "acme" else 0.2, 300, 100, [{}], arms)
    assert best(shop.means_of({it: {"brand": it} for it in arms})) == "acme"
    assert len(shop.model.dump()) < 3_000_000


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"per_item": True}, "cannot serve per_item"),
        ({"features": {it: {"buckets": 256} for it in "abc"}}, "772 columns.*fewer"),
        (
            {"features": {"a": {"buckets": 256}}, "arm_features": {"b": {"buckets": 256}}},
            "would take 70 MB.*fewer",
        ),
        (
            {"features": {"a": {"buckets": 256}}, "arms": list(range(99)), "positions": 2},
            "names, not 99.*cross_names: false",
        ),
        ({"policy": {"name": "squarecb", "max_names": 10**7}}, "max_names.*no higher"),
        ({"policy": {"name": "squarecb", "max_names": 1}, "arms": [1, 2]}, "2 declared arms"),
        ({"policy": {"name": "squarecb", "forget_after": "soon"}}, "forget_after"),
    ],
)
def test_what_it_cannot_serve_is_refused_with_the_reason(settings, words):
    with pytest.raises(ArmstreamError, match=words):
        shop_of(**settings)
