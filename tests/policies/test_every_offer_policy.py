"""What holds for every policy that takes offers, in each shape of experiment that it accepts."""

import tracemalloc
from collections import Counter, defaultdict

import numpy as np
import pytest

from armstream.model import Model, Offers
from armstream.model import offers as offers_module
from armstream.model.model import FORMAT
from armstream.policies.arrays import pack, unpack
from armstream_schemas import ArmstreamError
from tests.policies.shop import Shop

POLICIES = ["pooled-thompson", "squarecb"]
RATES = {"a": 0.2, "b": 0.3, "c": 0.7, "d": 0.3}
ARMS = {arm: {"price": price, "brand": arm} for price, arm in enumerate(RATES)}
CONTEXT = {"features": {"device": ["phone", "desktop"], "hour": {"cycle": "1d"}}}
FEATURES = {"arm_features": {"price": {"min": 0, "max": 9}, "brand": {"buckets": 200}}}
SHAPES = {
    "any": {},
    "items": {"per_item": True},
    "declared items": {"per_item": True, "arms": list(RATES)},
    "context": CONTEXT,
    "features": CONTEXT | FEATURES,
    "ranking": CONTEXT | FEATURES | {"positions": 3},
    "items by context": CONTEXT | {"per_item": True},
    "ranked items": CONTEXT | FEATURES | {"per_item": True, "positions": 2},
    "declared ranked items": {"arms": list(RATES), "per_item": True, "positions": 2},
    "any ranking": {"positions": 2},
    "declared ranking by context": CONTEXT | {"arms": list(RATES), "positions": 2},
    "declared ranking": {"arms": list(RATES), "positions": 2},
}


def serves(policy, shape):
    try:
        Shop(policy, **SHAPES[shape])
    except ArmstreamError:
        return False
    return True


CASES = [(it, shape) for it in POLICIES for shape in SHAPES if serves(it, shape)]
every_case = pytest.mark.parametrize(("policy", "shape"), CASES)


def rate(context, arm, position):
    return RATES[arm] / (1 + position)


def trained(policy, shape, rounds=30, **settings):
    shop = Shop(policy, **SHAPES[shape], **settings)
    shop.play(ARMS, rate, [{"device": "phone"}] * rounds)
    return shop


class EvenPoints:
    """Fills the unit cube more evenly than chance would, so frequencies can be held to less."""

    def random(self, shape):
        return np.outer(np.arange(shape[0]), np.sqrt([2, 3, 5])[: shape[1]]) % 1


def test_every_policy_and_every_shape_is_checked():
    assert tuple(map(set, zip(*CASES, strict=True))) == (set(POLICIES), set(SHAPES))


@every_case
def test_logged_probabilities_are_the_frequencies_at_every_position(policy, shape):
    shop = trained(policy, shape, min_exploration=0.1)
    rankings = shop.rank(shop.ask(ARMS, [{}] * 2_000), EvenPoints())
    after, logged = defaultdict(Counter), {}
    for ranking in rankings:
        arms = tuple(it.arm for it in ranking)
        assert len(set(arms)) == shop.experiment.positions
        for position, it in enumerate(ranking):
            after[arms[:position]][it.arm] += 1
            logged[arms[:position], it.arm] = it.probability

    assert {arm: logged[(), arm] for arm in ARMS} == pytest.approx(shop.chances(ARMS))
    assert np.ptp([logged[(), arm] for arm in ARMS]) > 0.1
    for (above, arm), chance in logged.items():
        draws = after[above].total()
        assert abs(after[above][arm] - chance * draws) <= 2 + np.sqrt(chance * draws)
        assert chance >= 0.1 / (len(ARMS) - len(above)) - 1e-9


@every_case
def test_a_row_is_decided_alike_alone_and_among_offers_of_other_lengths(policy, shape, monkeypatch):
    shop, offers = trained(policy, shape), [["c"], list(ARMS), ["d", "a"], ["b", "c", "a"]]
    offered = shop.ask(ARMS, [{"device": it} for it in ("phone", "desktop") * 2])
    offered = offered._replace(arms=offers)

    def decided():
        rankings = shop.rank(offered, np.random.default_rng(1))
        return [[(it.arm, round(it.probability, 4)) for it in ranking] for ranking in rankings]

    together = decided()
    monkeypatch.setattr(offers_module, "MENU_CELLS", 1)
    assert decided() == together
    assert list(map(len, together)) == [min(len(it), shop.experiment.positions) for it in offers]
    assert shop.rank(Offers(offered.x[:0])) == []


@every_case
def test_it_learns_the_best_arm_and_its_mean(policy, shape):
    shop = Shop(policy, **SHAPES[shape])
    shop.play(ARMS, rate, batches=8)
    assert shop.chances(ARMS)["c"] > 0.9
    assert shop.means(ARMS)["c"] == pytest.approx(0.7, abs=0.07)


@every_case
def test_a_loaded_model_decides_and_goes_on_learning_as_the_dumped_one(policy, shape):
    shop, copy = (
        trained(policy, shape, half_life="1h"),
        Shop(policy, **SHAPES[shape], half_life="1h"),
    )
    copy.model.load(shop.model.dump())
    assert copy.chances(ARMS) == shop.chances(ARMS)
    for it in shop, copy:
        it.now += 600_000
        it.teach(["a", "b", "a"], [1, 0, 1])
    assert copy.model.dump() == shop.model.dump()


@every_case
def test_half_life_follows_a_change(policy, shape):
    def chance_of_the_new_best(**settings):
        shop = Shop(policy, **SHAPES[shape], **settings)
        shop.teach(list("abcd") * 2_000, [0, 0, 1, 0] * 2_000)
        shop.now += 12 * 3_600_000
        shop.teach(list("abcd") * 50, [1, 0, 0, 0] * 50)
        return shop.chances(list(ARMS))["a"]

    assert chance_of_the_new_best(half_life="1h") > 0.9
    assert chance_of_the_new_best() < 0.1


@every_case
@pytest.mark.parametrize("reward", [0.0, 1.0, 1e-9])
def test_rewards_that_never_vary_leave_it_sound(policy, shape, reward):
    shop = Shop(policy, **SHAPES[shape], half_life="1s")
    for shop.now in (0, 10**12, 10**12):
        shop.teach(["a", "b"] * 100, reward)
        shop.model.load(shop.model.dump())
        chances = list(shop.chances(ARMS).values())
        assert (sum(chances), min(chances) > 0) == (pytest.approx(1), True)


def ruined(value):
    """Versions of a stored value that no model can hold."""
    yield "text"
    if isinstance(value, dict):
        for key in filter(lambda it: isinstance(it, str), value):
            # A model that has not ranked yet has no effects of positions.
            if key != "positions":
                yield {other: it for other, it in value.items() if other != key}
            yield from ({**value, key: it} for it in ruined(value[key]))
    elif isinstance(value, np.ndarray) and value.size:
        yield from (None, value[None], value[1:], value.astype(complex))
        if value.dtype.kind == "f":
            yield from (np.full_like(value, np.nan), np.full_like(value, 1e30))
    elif isinstance(value, list) and value:
        yield from (None, value[1:], [None] * len(value))
    elif isinstance(value, int | float):
        yield np.nan


@every_case
def test_damaged_state_is_refused_and_changes_nothing(policy, shape):
    shop = trained(policy, shape, half_life="1h")
    whole = shop.model.dump()
    states = [bytes([FORMAT]) + pack(it) for it in ruined(unpack(whole[1:]))]
    for state in [b"", whole[: len(whole) // 2], *states]:
        with pytest.raises(ArmstreamError, match="damaged"):
            shop.model.load(state)
    assert shop.model.dump() == whole


@every_case
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_model_with_changed_bytes_is_refused_or_still_decides(policy, shape):
    shop = trained(policy, shape)
    whole = shop.model.dump()
    for at in shop.rng.integers(1, len(whole) - 1, 40):
        try:
            shop.model.load(whole[:at] + shop.rng.bytes(2) + whole[at + 2 :])
        except ArmstreamError:
            continue
        [ranking] = shop.rank(shop.ask(ARMS))
        assert all(0 < it.probability <= 1 for it in ranking)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_model_of_another_policy_is_refused(policy):
    for other, shape in CASES:
        if other != policy and serves(policy, shape):
            with pytest.raises(ArmstreamError, match="another policy"):
                Model(Shop(policy, **SHAPES[shape]).experiment, trained(other, shape).model.dump())


@pytest.mark.parametrize("cross_names", [False, True])
def test_wide_features_and_one_long_offer_keep_a_batch_small(cross_names):
    wide = {f"f{number}": {"buckets": 256} for number in range(8)}
    shop = Shop(
        {"name": "squarecb", "cross_names": cross_names},
        features={"city": {"buckets": 30}},
        arm_features=wide,
    )
    offered = shop.ask({"a": {"f0": "x"}, "b": {}}, [{}] * 3_000)
    offered.arms[7] = [str(number) for number in range(2_000)]
    tracemalloc.start()
    picks = shop.model.draw(offered, 0, shop.rng)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert picks.probabilities == pytest.approx([1 / len(arms) for arms in offered.arms])
    assert peak < 8_000_000
