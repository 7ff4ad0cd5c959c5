import os
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from armstream_producers.worlds import WORLDS, Labelled, pick_world, read_tests
from armstream_producers.worlds.changes import KINDS, LOST
from armstream_schemas.errors import ArmstreamError
from armstream_schemas.experiment_file import parse_experiment


def any_choices(world, count, seed=0):
    """An even split among what is on offer."""
    rng, offers = np.random.default_rng(0), world.contexts(seed, range(count)).arms
    if offers or world.positions > 1:
        offers = offers or [world.arms] * count
        picks = random.Random(0)
        rankings = np.array([picks.sample(offer, world.positions) for offer in offers])
        return rankings if world.positions > 1 else rankings[:, 0]
    return rng.choice(world.arms, count) if world.arms else rng.random((count, 1))


def write(folder, rows):
    (path := folder / "data.csv").write_text("\n".join(rows))
    return path


@pytest.mark.parametrize("name", WORLDS)
def test_a_world_pays_what_its_truth_says(name):
    world = WORLDS[name]()
    parse_experiment(name, world.experiment())
    played = world.play(0, range(20_000), any_choices(world, 20_000))
    assert played.reward.mean() == pytest.approx(played.mean.mean(), abs=0.01)
    assert played.best_reward.mean() == pytest.approx(played.best_mean.mean(), abs=0.01)
    assert played.delay.mean() == pytest.approx(1, abs=0.03)
    assert np.all(played.mean <= played.best_mean + 1e-12)
    if (even := world.even_regrets(0, np.arange(20_000))) is not None:
        assert even.mean() == pytest.approx((played.best_mean - played.mean).mean(), rel=0.03)


@pytest.mark.parametrize("name", WORLDS)
def test_a_round_depends_on_the_seed_and_its_number_alone(name):
    world, some = WORLDS[name](), [70, 3, 41]
    chosen = any_choices(world, 100, seed=5)
    whole, part = world.play(5, range(100), chosen), world.play(5, some, chosen[some])
    assert part.delay.tolist() == whole.delay[some].tolist()
    assert part.mean == pytest.approx(whole.mean[some])
    assert whole.delay.tolist() != world.play(6, range(100), chosen).delay.tolist()
    for field, values in vars(world.contexts(5, range(100))).items():
        assert getattr(world.contexts(5, some), field) == (values and [values[i] for i in some])


@pytest.mark.parametrize("name", ["clicks", "cards", "baskets", "shelf-plain", "prices", "coupon"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_change_moves_what_it_says_and_the_truth_follows(name, kind):
    steady, numbers = WORLDS[name](), np.arange(8_000)
    chosen = any_choices(steady, 8_000)
    before, after = (
        world.play(0, numbers, chosen) for world in (steady, steady.moving(kind, 8_000))
    )
    moved, unpaid = np.flatnonzero(before.mean != after.mean), before.reward > after.reward
    assert np.all(after.mean <= after.best_mean + 1e-12)
    if kind in LOST:
        assert not len(moved)
        assert set(numbers[unpaid] // 400) == {10}
        assert after.reward[4_000:4_400].any() == (kind == "half-lost")
    elif kind in ("fall", "outage"):
        assert np.all(after.mean <= before.mean)
        assert 4_000 <= moved[0] < 4_100
        assert (moved[-1] < 4_100) == (kind == "outage")
    else:
        assert np.all(after.mean[1:500] > before.mean[1:500])
        assert np.all(after.mean[501:1_000] < before.mean[501:1_000]) == (kind == "day-night")


def test_a_world_refuses_a_change_that_it_cannot_have():
    with pytest.raises(ArmstreamError, match="takes only dead-feed or half-lost"):
        pick_world(world="price").moving("trend")
    with pytest.raises(ArmstreamError, match="no lasting arm"):
        pick_world(world="products").moving("fall")


def test_the_best_price_is_the_best_of_a_fine_grid():
    world, prices = pick_world(world="price"), np.linspace(0, 1, 2_001)[:, None]
    for number in range(20):
        played = world.play(0, [number] * len(prices), prices)
        assert played.best_mean[0] == pytest.approx(played.mean.max(), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of"),
        ({"means": "0.1,0.2", "world": "a"}, "give one of"),
        ({"means": "0.1,high"}, "'high' is not a number"),
        ({"means": "0.1,1.2"}, "1.2 is out of range"),
        ({"means": "0.1,nan"}, "out of range"),
        ({"means": "0.1"}, "needs 2 to"),
        ({"world": "smoth"}, "there are a, b, smooth"),
        ({"world": "weekly", "live": True}, "only in `armstream simulate`"),
        ({"world": "a", "label": "y"}, "go together"),
        ({"data": "tests.csv"}, "give --data FILE --per-item"),
        ({"world": "a", "per_item": True}, "goes with --data FILE alone"),
        ({"data": "absent.csv", "label": "y"}, "absent.csv: No such file"),
    ],
)
def test_options_that_name_no_world_are_refused(options, message):
    with pytest.raises(ArmstreamError, match=message):
        pick_world(**options)


def test_features_are_inferred_and_an_outlier_does_not_stretch_a_range(tmp_path):
    rows = [f"{n},{'ab'[n % 2]},city{n % 100},id{n},same,{n % 3}" for n in range(1_000)]
    rows += ["1e12,?,city0,id,same,0", "1,a,city0,idle,same,"]
    world = Labelled(write(tmp_path, ["size,kind,city,id,constant,Class", *rows]), "class")
    assert world.arms == ["0", "1", "2"]
    assert world.rounds == 1_001
    assert world.features == {
        "size": {"min": 9, "max": 990},
        "kind": ["a", "b"],
        "city": {"buckets": 64},
    }
    assert len(world.notes) == 3
    assert "'constant': it is the same in every row" in world.notes[1]


def test_each_pass_plays_every_row_once_and_its_class_pays(tmp_path):
    world = Labelled(write(tmp_path, ["n,y", *(f"{n},{n % 2}" for n in range(50))]), "y")
    seen = [int(it["n"]) for it in world.contexts(0, range(100)).features]
    assert sorted(seen[:50]) == sorted(seen[50:]) == list(range(50))
    assert seen[:50] != seen[50:]
    assert world.play(0, range(100), [str(n % 2) for n in seen]).reward.all()
    assert not world.play(0, range(100), [str(1 - n % 2) for n in seen]).reward.any()


def test_each_test_of_a_click_table_is_a_world(tmp_path):
    rows = ["Test ID,arm,Impressions,Clicks", "x,0,100,5", "y,0,10,1", "x,1,300,30"]
    (world,) = read_tests(write(tmp_path, rows))
    assert (world.name, world.means, world.rounds) == ("x", [0.05, 0.1], 400)
    assert "only one arm" in world.notes[0]
    with pytest.raises(ArmstreamError, match=r"line 5: .*clicks from 0 to impressions"):
        read_tests(write(tmp_path, [*rows, "y,1,10,11"]))


def test_as_items_past_tests_keep_their_impressions_and_rates_and_then_come_anew(tmp_path):
    rows = ["test,impressions,clicks", "x,100,5", "x,301,0", "y,10,1", "y,20,4", "y,30,9"]
    world = pick_world(data=write(tmp_path, rows), per_item=True)
    assert world.rounds == 461
    given = world.contexts(0, range(2 * 461))
    assert Counter(given.items[:461]) == {"story-0": 401, "story-1": 60}
    assert Counter(given.items[461:]) == {"story-2": 401, "story-3": 60}
    number = given.items.index("story-3")
    assert given.arms[number] == ["h1", "h2", "h3"]
    assert world.play(0, [number] * 3, given.arms[number]).mean.tolist() == [0.1, 0.2, 0.3]


def test_the_best_ranking_is_the_best_arms_in_order_and_lower_positions_pay_less():
    world = WORLDS["shelf"]()
    [offer] = world.contexts(0, [250]).arms
    first, second, third = np.array(offer)[np.argsort(-world.chances(0, np.array([250]))[0])[:3]]
    played = world.play(0, [250, 250], [[first, second, third], [second, first, third]])
    assert played.mean[0] == played.best_mean[0] > played.mean[1]
    clicks = world.play(0, range(10_000), any_choices(world, 10_000)).by_position.mean(axis=0)
    assert clicks / clicks[0] == pytest.approx([1, 0.6, 0.36], abs=0.07)
    with pytest.raises(KeyError, match="sku-0"):
        world.play(0, [250], [["sku-0", second, third]])


def test_rows_for_one_arm_of_a_test_are_added_up(tmp_path):
    rows = ["test,day,variant,impressions,clicks", "x,1,a,90,1", "x,1,b,50,5", "x,2,A,10,4"]
    (world,) = read_tests(write(tmp_path, rows))
    assert (world.means, world.rounds) == ([0.05, 0.1], 150)


def test_a_table_that_names_no_test_is_one_test_unless_a_column_repeats(tmp_path):
    rows = ["headline,impressions,clicks,ctr", "a,100,5,5%", "b,100,10,10%"]
    assert [world.means for world in read_tests(write(tmp_path, rows))] == [[0.05, 0.1]]
    with pytest.raises(ArmstreamError, match="needs a column 'test_id'"):
        read_tests(write(tmp_path, [*rows, "a,10,2,20%"]))


@pytest.mark.parametrize(
    "dates",
    [
        ("46023", "46387"),
        ("2026-01-01", "2026-12-31"),
        ("1/1/2026", "12/31/2026"),
        ("01.01.2026", "31.12.2026"),
        ("1-Jan-26", "31-Dec-26"),
        ('"January 1, 2026"', '"December 31, 2026"'),
    ],
)
def test_a_date_is_the_same_feature_however_it_is_spelt(tmp_path, dates):
    rows = ["day,age,y", f"{dates[0]},20-29,a", f"{dates[1]},30-39,b"]
    assert Labelled(write(tmp_path, rows), "y").features == {
        "age": ["20-29", "30-39"],
        "day": {"min": 46_023, "max": 46_387},
    }


@pytest.mark.skipif("ARMSTREAM_TEST_DATA" not in os.environ, reason="needs the public data")
@pytest.mark.parametrize(
    ("file", "label", "regret"), [("mushroom", "edibility", 3_916), ("shuttle", "class", 12_414)]
)
def test_the_best_single_arm_misses_the_other_classes_of_public_data(file, label, regret):
    world = Labelled(Path(os.environ["ARMSTREAM_TEST_DATA"], f"{file}.csv.gz"), label)
    assert world.rounds - world.chances(0, np.arange(world.rounds)).sum(axis=0).max() == regret
