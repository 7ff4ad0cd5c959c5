"""The policy for items, in memory."""

import numpy as np
import pytest

from armstream.model import Model, Offers, Shown
from armstream.policies.items import pool
from armstream.policies.items.rows import Rows, item_keys
from armstream_schemas import ArmstreamError, parse_experiment

ARMS = ["a", "b", "c"]
DAY = 86_400_000


class Shop:
    def __init__(self, **definition):
        definition = {"arms": ARMS, "per_item": True, "min_exploration": 0} | definition
        self.experiment = parse_experiment("e", definition)
        self.model, self.now = Model(self.experiment), DAY

    def teach(self, items, rewards):
        """Give each of the items these scaled rewards, by arm."""
        rows = [(it, arm, r) for it in items for arm, some in rewards.items() for r in some]
        items, arms, values = map(list, zip(*rows, strict=True))
        x = np.zeros((len(rows), 0), np.float32)
        self.model.learn(
            Shown.of(
                self.model.experiment,
                arms,
                x,
                np.array(values, float),
                [self.now] * len(rows),
                items=items,
            )
        )

    def chances(self, item, arms=ARMS):
        return self.model.probabilities(Offers(np.zeros((1, 0)), [arms], [item]), self.now)[
            0
        ].tolist()

    def row(self, item):
        return Rows.read(self.model.pool.items.get(item_keys([item])))

    def knows(self, items):
        return [it for it in items if len(self.row(it).cells)]


def clicks(count, of, *, prize=1.0, nothing=0.0):
    return [prize] * count + [nothing] * (of - count)


def named(count, start=0):
    return [f"item-{number}" for number in range(start, start + count)]


LESSON = {"a": clicks(2, 50), "b": clicks(6, 50), "c": clicks(2, 50)}


def test_a_new_item_starts_from_the_declared_arm_that_did_best_elsewhere():
    shop = Shop()
    assert shop.chances("new") == pytest.approx([1 / 3] * 3)
    shop.teach(named(40), LESSON)
    assert shop.chances("new")[1] > 0.9


def test_arms_that_contexts_bring_are_an_items_own():
    shop = Shop(arms="any")
    shop.teach(named(40), LESSON)
    assert shop.chances("new") == pytest.approx([1 / 3] * 3)
    assert shop.chances("item-0")[1] > 0.8


def test_an_items_own_evidence_overrules_all_the_others():
    shop = Shop()
    shop.teach(named(200), LESSON)
    shop.teach(["odd"], {"a": clicks(60, 500), "b": clicks(30, 500)})
    assert shop.chances("odd")[0] > 0.95


def test_one_busy_item_counts_for_less_than_many_quiet_ones():
    shop = Shop()
    shop.teach(named(40), LESSON)
    for _ in range(20):
        shop.teach(["busy"], {"a": clicks(100, 500), "b": clicks(10, 500)})
    assert shop.chances("new")[1] > 0.9


@pytest.mark.parametrize("per_item", [True, False])
@pytest.mark.parametrize(
    ("reward", "worse", "better"),
    [
        ({}, clicks(10, 10_000), clicks(25, 10_000)),
        ({}, clicks(975, 1_000), clicks(990, 1_000)),
        ({"range": [0, 1e6]}, clicks(10, 200, prize=1e-5), clicks(13, 200, prize=2e-5)),
        ({"range": [-1, 1]}, clicks(10, 2_000, nothing=0.5), clicks(25, 2_000, nothing=0.5)),
        ({"range": [-1, 1]}, clicks(25, 999, prize=0, nothing=0.5), [0] * 10 + [0.5] * 989),
        ({"range": [-1, 1]}, [0.4, 0.58] * 100, [0.42, 0.6] * 100),
    ],
    ids=["rare", "common", "wide range", "low end below 0", "losses", "gains and losses"],
)
def test_evidence_of_two_or_three_standard_errors_is_believed_and_a_tenth_of_it_doubted(
    per_item, reward, worse, better
):
    def chance(step):
        shop = Shop(arms="any", per_item=per_item, reward=reward)
        rng = np.random.default_rng(0)
        some = [np.sort(it)[step // 2 :: step] if step > 1 else it for it in (worse, better)]
        shop.teach(["it"], {"a": rng.permutation(some[0]), "b": rng.permutation(some[1])})
        return shop.chances("it", ["a", "b"])[1]

    assert 0.5 < chance(10) < 0.99 < chance(1)


def test_probabilities_are_those_of_sampling_from_the_narrowed_posterior():
    shop = Shop()
    shop.teach(["it", "other"], {"a": clicks(5, 90), "b": clicks(3, 40), "c": clicks(0, 9)})
    menu = shop.model.menu_of(Offers(np.zeros((1, 0)), [ARMS], ["it"]))
    _, _, [wins], [losses] = shop.model.pool.beliefs(menu, shop.now)
    draws = np.random.default_rng(0).beta(4 * wins, 4 * losses, (100_000, 3))
    assert shop.chances("it") == pytest.approx(np.bincount(draws.argmax(1)) / 1e5, abs=0.01)


def test_a_batch_of_mixed_offers_gives_what_each_would_get_alone():
    shop = Shop(arms="any")
    shop.teach(["x"], LESSON)
    shop.teach(["y"], {"a": clicks(9, 50), "d": clicks(8, 50)})
    offers, items = [["c", "b"], ["a", "d", "e", "b"], ["z"], ["c", "b"], ["c", "b"]], "xyxxy"
    together = shop.model.probabilities(Offers(np.zeros((5, 0)), offers, list(items)), shop.now)
    for chances, item, offer in zip(together, items, offers, strict=True):
        assert chances[: len(offer)] == pytest.approx(shop.chances(item, offer), abs=1e-4)


def test_an_items_sums_do_not_depend_on_how_its_outcomes_were_batched():
    rewards = np.random.default_rng(0).random((2, 30)) ** 4
    whole, singly = Shop(), Shop()
    whole.teach(["it"], {"a": rewards[0], "b": rewards[1]})
    for first, second in rewards.T:
        singly.teach(["it"], {"a": [first], "b": [second]})
    assert singly.row("it").cells["total"] == pytest.approx(rewards.sum(axis=1))
    assert singly.row("it").heads["ratio"] == pytest.approx(whole.row("it").heads["ratio"], 1e-4)
    # One item weighs less than 4 on each arm, however often it has learned.
    assert 0 < singly.model.pool.shared.sums[:, 0].max() < 4


@pytest.mark.parametrize("shape", [{}, {"arms": "any", "per_item": False}])
def test_old_outcomes_fade_by_half_life(shape):
    shop = Shop(half_life="1d", **shape)
    shop.teach(["it"], {"a": clicks(300, 1_000), "b": clicks(100, 1_000)})
    shop.now += 8 * DAY
    assert 0.5 < shop.chances("it", ["a", "b"])[0] < 0.95
    shop.teach(["it"], {"a": clicks(10, 100), "b": clicks(30, 100)})
    assert shop.chances("it", ["a", "b"])[1] > 0.99
    shop.now += 10_000 * DAY
    assert shop.chances("it") == pytest.approx([1 / 3] * 3, abs=0.3)


def test_the_quietest_items_are_forgotten_past_either_limit():
    shop = Shop(per_item={"max_items": 300, "forget_after": "3d"})
    for start in range(0, 2_000, 100):
        shop.now += 1_000
        shop.teach(["busy", *named(100, start)], {"a": [1]})
        assert len(shop.model.pool.items.unsent) == min(start + 101, 300)
    assert shop.knows(["busy", *named(1_700), *named(200, 1_800)]) == ["busy", *named(200, 1_800)]
    shop.now += 3 * DAY + 1
    shop.teach(["busy"], {"a": [1] * 200})
    assert len(shop.model.pool.items) == 1


def test_under_a_learners_clock_outcomes_from_the_past_or_the_future_age_no_item():
    shop = Shop(per_item={"forget_after": "1d"})
    shop.model.pool.tell_time(100 * DAY)
    for item, day in ("past", 1), ("present", 100), ("future", 200):
        shop.now = day * DAY
        shop.teach([item], {"a": [1]})
    assert len(shop.knows(["past", "present", "future"])) == 3


def test_a_flood_of_arms_pushes_out_only_those_that_went_quiet(monkeypatch):
    monkeypatch.setattr(pool, "ARMS_OF_AN_ITEM", 30)
    monkeypatch.setattr(pool, "ARMS_WITHOUT_ITEMS", 30)
    item, plain = Shop(arms="any"), Shop(arms="any", per_item=False)
    for turn in range(20):
        for shop in item, plain:
            shop.now += 1
            shop.teach(["it"], {"good": [1]} | {f"{turn}-{n}": [0] for n in range(10)})
    row, own = item.row("it"), plain.model.pool.own
    assert (len(row.cells), row.cells["count"][row.names().index("good")]) == (30, 20)
    assert (len(own.arms) <= 30, own.get(["good"])[0]) == (True, [20])
    plain.now += 31 * DAY
    plain.teach(["it"], {"late": [1]})
    assert plain.model.pool.own.arms == ["late"]


@pytest.mark.parametrize("shape", [{}, {"arms": "any"}, {"arms": "any", "per_item": False}])
def test_a_model_that_publishes_nothing_is_whole_in_its_dump(shape):
    shop = Shop(**shape)
    shop.teach(named(3), {"a": clicks(2, 50), "b": clicks(3, 50)})
    before, state = shop.chances("item-1"), shop.model.dump()
    shop.model = Model(shop.experiment, state)
    assert shop.chances("item-1") == before != pytest.approx([1 / 3] * 3, abs=0.01)
    with pytest.raises(ArmstreamError, match="damaged"):
        Model(shop.experiment, state.replace(b"<f8", b"<f4"))


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ({"features": {str(name): ["phone"] for name in range(17)}}, "there may be 16"),
        (
            {"arm_features": {"brand": ["acme"]}, "per_item": False, "policy": "pooled-thompson"},
            "cannot serve arm_features",
        ),
        ({"arms": ["plumless", "buckeroo"]}, "rename one"),
    ],
)
def test_what_it_cannot_serve_is_refused_with_the_reason(definition, cause):
    with pytest.raises(ArmstreamError, match=cause):
        Shop(**definition)
