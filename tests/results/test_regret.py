"""The regret estimate against the truth: for every shape, across changes, and after an upgrade."""

import pytest

from armstream.formats.stored import pack, unpack
from armstream.results.books.ledger import Ledger
from armstream.results.report import report
from armstream_producers.worlds import WORLDS
from benchmarks.estimates.regret import ratios_in
from benchmarks.moving.play import Game
from testkit.console import play, status
from testkit.engine import Rig
from tests.upgrade.mid_flight import GOLDEN, carry_on, load, reopen

MEANS = {"a": 0.1, "b": 0.3, "c": 0.6, "d": 0.9}
NUMBER = {"x": {"min": 0, "max": 1}}


def offer(rng):
    return rng.choice(list(MEANS), 3, replace=False).tolist()


def with_features(rng):
    return {"features": {"x": rng.random()}}


def with_arm_features(rng):
    arms = offer(rng)
    return {"arms": arms, "arm_features": {arm: {"x": MEANS[arm]} for arm in arms}}


def pays(decision, _, rng):
    return rng.random() < MEANS[decision["arm"]]


def true_regret(outcomes):
    """Of single choices. An offer may name arms that are not declared."""
    best = (max(MEANS.get(arm, 0) for arm in row.get("arms") or MEANS) for row in outcomes)
    return sum(best) - sum(MEANS[row["arm"]] for row in outcomes)


@pytest.mark.parametrize(
    ("settings", "context"),
    [
        ({"features": NUMBER}, lambda rng: {"arms": offer(rng), **with_features(rng)}),
        ({"per_item": True}, lambda rng: {"item": f"item-{rng.integers(3)}"}),
        ({"per_item": True, "arms": "any"}, lambda rng: {"item": "one", "arms": offer(rng)}),
        ({"arms": "any", "arm_features": NUMBER}, with_arm_features),
        ({}, lambda rng: {"arms": [*offer(rng), f"undeclared-{rng.integers(10**6)}"]}),
    ],
    ids=["features", "items", "items' own arms", "arm features", "countless offers"],
)
def test_a_decision_is_compared_with_the_best_of_its_own_offer(settings, context):
    rig = Rig(1)
    rig.apply(**{"arms": list(MEANS), "min_exploration": 0.5, **settings})
    play(rig, pays, context=context)
    regret = status(rig).regret
    assert regret.estimate == pytest.approx(true_regret(rig.outcomes), rel=0.4)
    assert (regret.lower, regret.upper, regret.since) == (None, None, None)


@pytest.mark.parametrize("features", [{}, NUMBER])
@pytest.mark.parametrize(
    "stop",
    [
        {"holdout": 0.5},
        {"paused": True},
        {"concluded": {"winner": "a", "time": "2027-01-16T00:00"}},
    ],
    ids=lambda stop: next(iter(stop)),
)
def test_decisions_that_the_policy_did_not_make_have_regret_too(features, stop):
    rig, settings = Rig(1), {"arms": list(MEANS), "features": features, "min_exploration": 0.5}
    rig.apply(**settings)
    play(rig, pays, steps=5, context=with_features)
    before, known = status(rig).regret.estimate, len(rig.outcomes)
    rig.apply(**settings, **stop)
    play(rig, pays, steps=5, context=with_features)
    added = status(rig).regret.estimate - before
    assert added == pytest.approx(true_regret(rig.outcomes[known:]), rel=0.3)


@pytest.mark.parametrize(
    ("world", "change", "settings"),
    [
        *(("clicks", kind, {}) for kind in ("fall", "outage", "day-night", "trend", "dead-feed")),
        ("payments", "outage", {}),
        ("payments", "dead-feed", {}),
        ("payments", "fall", {"notice_changes": False}),
    ],
)
def test_without_features_it_stays_right_when_the_world_moves(world, change, settings):
    how = {"rounds": 100_000, "batch": 500, **settings}
    [(estimate, lower, upper)] = ratios_in(world, change, how, seeds=[0])
    assert 0.7 < estimate < 1.4
    assert lower < estimate < upper


@pytest.mark.parametrize(
    ("world", "change"), [("shelf", None), ("headlines", None), ("cards", "fall"), ("price", None)]
)
def test_other_shapes_are_within_a_factor_of_two_and_never_fall(world, change):
    world, rounds = WORLDS[world](), 5_000 if world == "shelf" else 16_000
    game = Game(world.moving(change, rounds) if change else world, seed=0, batch=200)
    totals = [game.play_to(end).trainer.ledger.tally.total for end in range(400, rounds + 1, 200)]
    assert totals == sorted(totals)
    assert 0.5 < report("game", game.experiment, game.snapshot()).regret_estimate / game.regret < 2


@pytest.mark.parametrize(("world", "most"), [("payments", 3_000), ("cards", 800)])
def test_its_books_stay_small_and_a_restart_changes_nothing(world, most):
    steady, restarted = (Game(WORLDS[world](), seed=0, batch=200) for _ in range(2))
    for end in range(1_000, 12_001, 1_000):
        ledger = restarted.play_to(end).trainer.ledger
        restarted.trainer.ledger = unpack(pack(ledger), Ledger)
    ledger = steady.play_to(12_000).trainer.ledger
    assert restarted.trainer.ledger == ledger
    assert len(pack(ledger.tally or ledger.periods)) < most


def test_an_arm_that_fails_and_is_then_no_longer_offered_costs_nothing_more():
    rig, means = Rig(1), dict(MEANS)
    rig.apply(arms=list(MEANS), min_exploration=0.2)

    def go_on(steps, arms):
        def pays(decision, _, rng):
            return rng.random() < means[decision["arm"]]

        play(rig, pays, steps=steps, size=200, context=lambda _: {"arms": arms})
        return status(rig).regret.estimate

    go_on(3, ["b", "c", "d"])
    means["d"] = 0
    before, known = go_on(3, ["b", "c", "d"]), len(rig.outcomes)
    added = go_on(10, ["b", "c"]) - before
    assert added == pytest.approx(true_regret(rig.outcomes[known:]), rel=0.5)


@pytest.mark.parametrize(
    ("release", "shown"),
    [
        ("0.1.0", {"thompson": 0.358, "kernel-ucb": 1.443, "continuous": 2.367}),
        ("0.2.0", {"thompson": 0.352, "kernel-ucb": 0.293, "continuous": 3.2, "any-arms": 0.593}),
    ],
)
def test_a_stored_ledger_goes_on_from_the_regret_that_its_release_showed(release, shown):
    rig = reopen(load(GOLDEN / f"{release}.json.gz"))
    before = {name: status(rig, name).regret.estimate for name in shown}
    assert before == pytest.approx(shown, abs=1e-3)
    carry_on(rig)
    for name in "kernel-ucb", "continuous":
        regret = status(rig, name).regret
        assert rig.ledger(name).tally.total >= shown[name] - 1e-3
        assert regret.since is None


def test_a_stored_ledger_that_had_no_estimate_says_when_its_estimate_begins():
    rig = reopen(load(GOLDEN / "0.2.0.json.gz"))
    assert status(rig, "items").regret.estimate is None
    carry_on(rig)
    regret = status(rig, "items").regret
    assert regret.estimate > 0
    assert 0 < regret.since <= rig.now
