"""What holds for every installed policy."""

import doctest
import gc
import inspect
from collections import Counter

import numpy as np
import pytest

from armstream.model import Offers, Shown
from armstream.model.model import FORMAT, Model
from armstream_schemas import ArmstreamError, limits
from armstream_schemas.resolve import policy_class
from tests.policies.player import POLICIES, Player, share

RATES = {"a": 0.3, "b": 0.5, "c": 0.45}
every_policy = pytest.mark.parametrize("policy", POLICIES)


def test_the_seven_policies_are_found():
    plain = {"epsilon-greedy", "kl-ucb", "thompson", "ucb"}
    assert set(POLICIES) >= plain | {"kernel-ucb", "linucb", "ucb-tree"}


@every_policy
def test_its_example_runs(policy):
    found = doctest.testmod(inspect.getmodule(policy_class(policy)))
    assert found.attempted
    assert not found.failed


@every_policy
def test_contexts_are_spread_evenly_before_any_outcome(policy):
    player = Player(policy)
    for _ in range(4):
        draw = player.decide(player.visitors(2_500))
        assert draw.probabilities == pytest.approx([1 / 3] * 2_500)
        assert min(Counter(draw.arms).values()) > 750


@every_policy
@pytest.mark.parametrize("reward", [0, 1])
def test_one_equal_outcome_each_does_not_send_a_burst_to_one_arm(policy, reward):
    player = Player(policy)
    player.teach(dict.fromkeys("abc", reward), 1)
    arms = player.decide(player.visitors(1_000)).arms
    assert all(0.1 < share(arm, arms) < 0.6 for arm in "abc")


@every_policy
@pytest.mark.parametrize("each", [1, 30, 500])
def test_the_order_of_the_arms_changes_no_probability(policy, each):
    listed, turned = Player(policy, "abc"), Player(policy, "cab")
    for player in (listed, turned):
        player.teach(RATES, each)
    assert turned.probabilities()[:, [1, 2, 0]] == pytest.approx(listed.probabilities(), abs=1e-9)


@every_policy
def test_a_new_arm_gets_an_even_share_until_its_first_outcome_and_then_wins(policy):
    player = Player(policy, ["old"])
    player.play({"old": 0.1}, 2_000, batch=200)
    player.set_arms(["old", "new"])
    for _ in range(2):
        assert player.decide(player.visitors(100)).probabilities == pytest.approx([0.5] * 100)
    assert share("new", player.play({"old": 0.1, "new": 0.9}, 1_000)[500:]) > 0.9


@every_policy
def test_a_removed_arm_takes_its_late_outcomes_and_resumes_with_them(policy):
    removed, kept = Player(policy), Player(policy)
    for player in (removed, kept):
        player.teach(RATES, 300)
        x = player.visitors(20)
        player.decide(x, ["b"])
    before = removed.model.predict(Offers(x), 0)
    removed.set_arms("ac")
    for player in (removed, kept):
        player.close(["b"] * 20, x, [1] * 20)
    removed.restart()
    assert removed.model.predict(Offers(x), 0) == pytest.approx(before[:, [0, 2]])
    removed.set_arms("abc")
    assert removed.model.predict(Offers(x), 0)[:, 1].mean() > before[:, 1].mean()
    assert removed.model.predict(Offers(x), 0) == pytest.approx(kept.model.predict(Offers(x), 0))
    assert removed.probabilities() == pytest.approx(kept.probabilities())


@every_policy
@pytest.mark.parametrize("each", [0, 100])
def test_the_only_arm_on_offer_has_probability_one(policy, each):
    player = Player(policy, min_exploration=0.1)
    player.teach({"a": 0.9, "b": 0.1}, each)
    for arm in "bc":
        draw = player.decide(player.visitors(20), [arm])
        assert draw.arms == [arm] * 20
        assert draw.probabilities == pytest.approx([1] * 20)


@every_policy
def test_an_arm_out_of_its_dates_is_never_drawn(policy):
    mortal = {"name": "b", "from": "1970-01-02", "until": "1970-01-04"}
    player = Player(policy, ["a", mortal], min_exploration=0.1)
    player.teach({"a": 0.1, "b": 0.9}, 100)
    for day, alive in enumerate([False, True, True]):
        player.now = day * 86_400_000
        assert ("b" in player.decide(player.visitors(100)).arms) == alive
    player.now = 5 * 86_400_000
    assert player.decide(player.visitors(100)).arms == ["a"] * 100


@every_policy
@pytest.mark.parametrize("features", [None, {}, {"age": "old", "device": 7}])
def test_the_best_arm_is_learned_from_contexts_without_usable_features(policy, features):
    player = Player(policy)
    arms = player.play({"a": 0.2, "b": 0.7, "c": 0.3}, 2_000, contexts=lambda _, n: [features] * n)
    assert share("b", arms[1_500:]) > 0.8


@every_policy
def test_a_feature_beyond_its_range_counts_as_the_end_of_it(policy):
    player = Player(policy)
    ends = [{"age": 0}, {"age": 1}]
    player.play(RATES, 1_000, contexts=lambda _, n: ends * (n // 2))
    at, beyond = (
        player.model.probabilities(Offers(player.encode(it)), 0)
        for it in (ends, [{"age": -1e300}, {"age": 1e300}])
    )
    assert at.sum(axis=1) == pytest.approx(1)
    assert (at == beyond).all()


@every_policy
def test_the_logged_probability_is_the_one_that_the_arm_was_drawn_with(policy):
    player = Player(policy, "abcd", min_exploration=0.06)
    player.teach(RATES, 40)
    x, offered = player.visitors(12_000), [None, ["a", "b"], ["b", "c", "d"]] * 4_000
    matrix = player.chances(x, offered)
    draw = player.model.draw(Offers(x, offered), 0, player.rng)
    drawn = np.array(draw.arms)[:, None] == np.array(list("abcd"))
    assert draw.probabilities == matrix[drawn].tolist()
    assert matrix.sum(axis=1) == pytest.approx(1)
    for kind, arms in enumerate(["abcd", "ab", "bcd"]):
        expected, eligible = matrix[kind::3], np.isin(list("abcd"), list(arms))
        assert (expected[:, eligible] >= 0.06 / len(arms) - 1e-12).all()
        assert not expected[:, ~eligible].any()
        error = np.sqrt((expected * (1 - expected)).sum(axis=0))
        assert (abs((drawn[kind::3] - expected).sum(axis=0)) <= 4 * error).all()


@every_policy
@pytest.mark.parametrize("settings", [{}, {"half_life": "5m"}])
def test_restarts_give_the_same_decisions_and_the_same_model(policy, settings):
    def chance(arm, context):
        return 0.1 + 0.8 * ((arm == "a") == (context["age"] > 0.6))

    steady, restarted = Player(policy, **settings), Player(policy, **settings)
    for _ in range(6):
        assert restarted.play(chance, 200, batch=20) == steady.play(chance, 200, batch=20)
        restarted.restart()
    assert restarted.model.dump() == steady.model.dump()


@every_policy
def test_deciding_changes_no_model(policy):
    busy, idle = Player(policy), Player(policy)
    for _ in range(5):
        for player in (busy, idle):
            player.teach(RATES, 30)
        busy.probabilities()
    assert busy.model.dump() == idle.model.dump()


@every_policy
def test_a_damaged_or_newer_model_is_refused_with_the_cause(policy):
    player = Player(policy)
    dump = player.model.dump()
    with pytest.raises(ArmstreamError, match="damaged"):
        Model(player.experiment, dump[:-3])
    with pytest.raises(ArmstreamError, match=f"format {FORMAT + 1}"):
        Model(player.experiment, bytes([FORMAT + 1]) + dump[1:])


@every_policy
def test_the_model_stops_growing(policy):
    player, sizes = Player(policy), []
    for _ in range(80):
        x = player.visitors(1_000).repeat(3, axis=0)
        player.model.learn(
            Shown.of(
                player.model.experiment,
                list("abc") * 1_000,
                x,
                x[:, 0] * 200 % 1 * x[:, 0],
                [0] * 3_000,
            )
        )
        sizes.append(len(player.model.dump()))
    assert sizes[-1] <= 1.01 * sizes[59] < 500_000


@every_policy
def test_removed_arms_do_not_pile_up(policy, monkeypatch):
    monkeypatch.setattr(limits, "RETIRED_ARMS", 5)
    player, sizes = Player(policy), []
    for turn in range(10, 40):
        player.set_arms([f"x{turn}", f"y{turn}"])
        player.teach({f"x{turn}": 0.5, f"y{turn}": 0.5}, 4)
        sizes.append(len(player.model.dump()))
    assert sizes[-1] == sizes[10]


@every_policy
def test_under_half_life_the_evidence_of_an_idle_arm_decays(policy):
    def after_idling(**settings):
        player = Player(policy, "ab", **settings)
        player.teach({"a": 0.1}, 2_000)
        player.play({"b": 0.5}, 2_000, offered=["b"])
        player.teach({"a": 0.9}, 100)
        return player.model.predict(Offers(player.visitors(200)), 0)[:, 0].mean()

    assert after_idling() < 0.2
    assert after_idling(half_life="3m") > 0.75


@every_policy
def test_under_half_life_a_change_of_the_best_arm_is_followed(policy):
    player = Player(policy, "ab", half_life="5m", min_exploration=0.01)
    player.play({"a": 0.8, "b": 0.2}, 3_000)
    assert share("b", player.play({"a": 0.3, "b": 0.9}, 2_500)[1_500:]) > 0.7


@every_policy
def test_a_silence_of_many_half_lives_leaves_a_sound_model(policy):
    player = Player(policy, half_life="1m")
    player.play(RATES, 500)
    player.now += 10**11
    player.play(RATES, 20, batch=1)
    assert player.probabilities().sum(axis=1) == pytest.approx(1)
    assert np.isfinite(player.model.predict(Offers(player.visitors(10)), 0)).all()


@every_policy
def test_an_outcome_without_a_reward_releases_its_pull_and_teaches_nothing(policy):
    player = Player(policy)
    player.teach(RATES, 30)
    before, x = player.probabilities(), player.visitors(500)
    player.close(player.decide(x).arms, x, [np.nan] * 500)
    assert (player.probabilities() == before).all()


@every_policy
def test_an_unknown_option_is_refused_by_name(policy):
    with pytest.raises(ArmstreamError, match="no option 'greed'"):
        Player({"name": policy, "greed": 1})


@every_policy
def test_loading_snapshots_leaves_nothing_for_the_cycle_collector(policy):
    """The worker seldom runs that collector, and loads several snapshots a second."""
    player = Player(policy)
    player.play(RATES, 200)
    gc.collect()
    gc.disable()
    try:
        for _ in range(3):
            player.restart()
            player.play(RATES, 50)
        assert gc.collect() == 0
    finally:
        gc.enable()
