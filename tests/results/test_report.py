import numpy as np
import pytest

from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack
from armstream.formats.updates import Opened, Update
from armstream.model import Model
from armstream.results.books.ledger import Ledger
from armstream.results.books.offers import MOST_OFFERS, count_offers
from armstream.results.estimate import chances_of_being_best
from armstream.results.report import report
from armstream_producers.worlds import WORLDS
from armstream_schemas import parse_experiment
from benchmarks.estimates.play import Game, outcomes


def play(ledger, experiment, rewards_by_arm, time=1, offers=(), **fields):
    arms = [arm for arm, rewards in rewards_by_arm.items() for _ in rewards]
    pulls = {arm: len(it) for arm, it in rewards_by_arm.items()}
    opened = Opened(time, pulls, {}, count_offers(offers))
    rewards = [float(reward) for it in rewards_by_arm.values() for reward in it]
    closed = outcomes(arms, rewards, time, **fields)
    ledger.record(Update("e", "", 0, 0, opened, closed=closed), experiment)
    return ledger


def report_of(ledger, experiment):
    snapshot = Snapshot("", 1, 1, 0, {}, Model(experiment).dump(), pack(ledger))
    return report("e", experiment, snapshot)


def clicks(rate, count):
    return [1] * round(rate * count) + [0] * (count - round(rate * count))


@pytest.mark.parametrize("features", [{}, {"x": {"min": 0, "max": 1}}])
def test_a_new_experiment_has_its_arms_and_no_estimates(features):
    experiment = parse_experiment("e", {"arms": ["b", "a"], "features": features, "holdout": 0.1})
    found = report_of(Ledger(), experiment)
    assert [(arm.name, arm.pulls) for arm in found.arms] == [("b", 0), ("a", 0)]
    assert {found.pseudo_regret, found.regret_estimate, found.regret_bound, found.lift} == {None}


def test_figures_are_in_the_users_units():
    found = []
    for low, high in (0, 1), (100, 300):
        given = {
            "arms": ["a", "b"],
            "policy": "ucb",
            "reward": {"range": [low, high], "default": low},
        }
        experiment = parse_experiment("e", given)
        rewards = {"a": clicks(0.6, 5_000), "b": clicks(0.4, 1_000)}
        rewards = {arm: low + (high - low) * np.array(it) for arm, it in rewards.items()}
        found.append(report_of(play(Ledger(), experiment, rewards), experiment))
    assert found[0].regret_estimate == pytest.approx(200, rel=0.05)
    assert found[0].regret_estimate_lower < 200 < found[0].regret_estimate_upper
    assert found[1].regret_estimate == pytest.approx(200 * found[0].regret_estimate)
    assert found[1].regret_bound == pytest.approx(200 * found[0].regret_bound)


def test_steady_rewards_give_a_narrow_interval():
    experiment = parse_experiment("e", {"arms": ["a", "b"]})
    found = report_of(play(Ledger(), experiment, {"a": [0.6] * 500, "b": [0.5] * 500}), experiment)
    assert 47 < found.regret_estimate_lower < 50 < found.regret_estimate_upper < 53


def test_a_better_arm_that_comes_late_does_not_turn_the_past_into_regret():
    experiment = parse_experiment("e", {"arms": ["old", "new"]})
    ledger = play(Ledger(), experiment, {"old": clicks(0.1, 10_000)})
    play(ledger, experiment, {"old": clicks(0.1, 100), "new": clicks(0.9, 1_000)})
    assert report_of(ledger, experiment).regret_estimate == pytest.approx(80, rel=0.1)


def test_a_better_arm_that_was_removed_stops_causing_regret():
    experiment = parse_experiment("e", {"arms": ["stays"]})
    ledger = play(Ledger(), experiment, {"stays": clicks(0.1, 100), "gone": clicks(0.9, 1_000)})
    play(ledger, experiment, {"stays": clicks(0.1, 10_000)})
    found = report_of(ledger, experiment)
    assert found.regret_estimate == pytest.approx(80, rel=0.1)
    assert [arm.name for arm in found.arms] == ["stays", "gone"]


def test_an_arm_that_was_not_on_offer_causes_no_regret():
    experiment = parse_experiment("e", {"arms": ["a", "b"]})
    ledger = play(Ledger(), experiment, {"a": clicks(0.9, 5_000), "b": clicks(0.1, 100)})
    play(ledger, experiment, {"b": clicks(0.1, 5_000)}, offers=[["b", "typo"]] * 5_000)
    assert report_of(ledger, experiment).regret_estimate == pytest.approx(80, rel=0.1)


def test_the_sets_of_arms_that_are_counted_do_not_grow_without_end():
    experiment, ledger = parse_experiment("e", {"arms": ["a", "b"]}), Ledger()
    for batch in range(4):
        offers = [["a", f"{batch}-{n}"] for n in range(200)]
        play(ledger, experiment, {"a": clicks(0.5, 200)}, offers=offers)
    assert (len(ledger.offers), sum(ledger.offers.values())) == (MOST_OFFERS + 1, 800)


def test_decisions_that_were_not_shown_cost_nothing():
    experiment = parse_experiment("e", {"arms": ["a", "b"]})
    ledger = play(Ledger(), experiment, {"a": clicks(0.9, 1_000), "b": clicks(0.1, 100)})
    play(ledger, experiment, {"b": [0] * 900}, statuses=["not_shown"] * 900)
    assert report_of(ledger, experiment).regret_estimate == pytest.approx(80, rel=0.1)


@pytest.mark.parametrize("world", ["a", "b"])
def test_the_estimate_is_near_the_truth_and_its_interval_covers_it(world):
    games = [Game(WORLDS[world](), seed).play_to(10_000) for seed in range(24)]
    pairs = [(game.report(), game.regret) for game in games]
    assert 0.8 < np.median([it.regret_estimate / truth for it, truth in pairs]) < 1.2
    covered = [it.regret_estimate_lower <= truth <= it.regret_estimate_upper for it, truth in pairs]
    assert np.mean(covered) >= 0.75


@pytest.mark.parametrize("world", ["smooth", "price"])
def test_with_context_the_estimate_is_within_a_factor_of_two(world):
    game = Game(WORLDS[world](), 0).play_to(8_000)
    found = game.report()
    assert 0.5 < found.regret_estimate / game.regret < 2
    assert found.regret_estimate_lower is None


def test_equal_arms_share_the_chance_of_being_best():
    experiment = parse_experiment("e", {"arms": ["a", "b", "c"]})
    rewards = {"a": clicks(0.5, 1_000), "b": clicks(0.5, 1_000), "c": clicks(0.3, 1_000)}
    arms = list(play(Ledger(), experiment, rewards).arms.values())
    assert chances_of_being_best(arms) == pytest.approx([0.5, 0.5, 0])


@pytest.mark.parametrize(("half_life", "best"), [(None, 0), ("1h", 1)])
def test_the_chance_of_being_best_forgets_by_the_half_life(half_life, best):
    experiment = parse_experiment("e", {"arms": ["a", "b"], "half_life": half_life})
    ledger = play(Ledger(), experiment, {"a": clicks(0.9, 5_000), "b": clicks(0.1, 5_000)})
    play(ledger, experiment, {"a": clicks(0.1, 200), "b": clicks(0.9, 200)}, time=36_000_000)
    assert chances_of_being_best(list(ledger.arms.values()))[best] > 0.99
