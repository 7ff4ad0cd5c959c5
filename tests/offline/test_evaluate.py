import json
import os
from pathlib import Path

import numpy as np
import pytest

from armstream.offline.evaluate.run import answer
from armstream.offline.evaluate.setup import Question, Setup
from armstream.offline.evaluate.values import LEAST_EFFECTIVE_ROWS
from armstream.offline.logs.log import Log
from armstream.offline.logs.outcome import LoggedOutcome
from armstream_producers.worlds import WORLDS
from armstream_schemas import ArmstreamError, Feature, parse_experiment
from benchmarks.estimates.off_policy import compare_with_plain_loop, valued
from benchmarks.estimates.play import Game


def results(rows, policies=(), from_file=None):
    found = answer(Log("log", list(rows)), Question(policies, from_file or {}))
    return {it.policy: it for it in found.results}, found


def row(arm, reward, probability=0.5, **fields):
    return LoggedOutcome(arm=arm, reward=reward, probability=probability, **fields)


def test_the_estimators_match_a_sum_done_by_hand():
    found, _ = results([row("a", 1, 0.8), row("a", 0, 0.4), row("b", 1, 0.2), row("b", 0, 0.5)])
    assert found["a"].ips.value == pytest.approx(1.25 / 4)
    assert found["a"].snips.value == pytest.approx(1.25 / 3.75)
    assert found["a"].effective_rows == pytest.approx(3.75**2 / (1.25**2 + 2.5**2))
    assert found["uniform"].ips.value == pytest.approx(0.5 * (1.25 + 5) / 4)
    assert "under 100 effective rows" in found["a"].warnings


def test_only_rows_that_a_policy_drew_and_that_have_a_reward_are_used():
    others = [row("a", 1, 1, reason=reason) for reason in ("holdout", "locked", "paused")]
    unusable = [row("a", 1, status="not_shown"), row("a", None), row("a", 1, None)]
    unusable.append(row("a", 1, mixed=True))
    _, found = results([row("a", 0, reason="policy"), row("b", 0), *others, *unusable])
    assert (found.rows, found.logged) == (2, 0)
    assert list(found.left_out.values()) == [1] * 7


def test_each_rows_eligible_arms_are_respected():
    both = [row("a", 1, arms=("a", "b")), row("b", 0, arms=("a", "b"))]
    found, _ = results([*both, row("b", 0, 1, arms=("b",)), row("b", 0, 1, arms=("b",))] * 100)
    assert (found["a"].rows, found["a"].ips.value) == (200, 1)
    assert found["a"].warnings == ["valued only on the rows where it was eligible"]
    assert found["uniform"].ips.value == pytest.approx(0.25)
    assert 0.4 < found["thompson"].snips.value <= 0.5


def test_choices_that_the_log_never_made_are_warned_of_and_widen_the_interval():
    # Arm b was on trial in the first quarter only.
    later = [row("a", 0, 1), row("a", 1, 1)] * 1_500
    found, _ = results([row("a", 0), row("b", 0.2)] * 500 + later)
    assert any("well below 1" in warning for warning in found["b"].warnings)
    assert found["b"].snips.upper > 0.7


def test_a_log_that_did_not_explore_is_pointed_out():
    _, found = results([row("a", 1, 1), row("b", 0, 1)] * 50)
    assert "did not explore" in found.notes[0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([row("a", 1, None)], "--probability-column"),
        ([row("a", 1, 1, reason="paused")], "no row that a policy drew.*1 paused"),
        ([row("", 1, None, action={"price": 2.0})], "finite arms only"),
    ],
)
def test_a_log_that_cannot_answer_is_refused(rows, cause):
    with pytest.raises(ArmstreamError, match=cause):
        results(rows)


def test_values_are_in_the_logs_units():
    found, _ = results([row("a", 250), row("b", -40)] * 1_000)
    for estimate in (found["a"].ips, found["a"].snips, found["a"].dr):
        assert estimate.value == pytest.approx(250, rel=0.01)
    assert found["b"].dr.value == pytest.approx(-40, rel=0.01)


@pytest.mark.parametrize("written", [int, str])
def test_features_are_inferred_as_the_worker_would_read_them(written):
    given = [{"age": written(n), "new": n < 9, "id": f"u{n}", "site": "uk"} for n in range(100)]
    log = Log("log", [row("a", 1, features=json.dumps(it).encode()) for it in given])
    assert Setup(log, Question()).base.features == {
        "age": Feature(min=0, max=99),
        "new": ["false", "true"],
    }


def inferred(values):
    rows = [row("a", 1, features=json.dumps({"x": it}).encode()) for it in values]
    log = Log("log", rows)
    return Setup(log, Question()).base.features.get("x"), log.notes


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["uk"] * 50, "the same in every row"),
        ([7] * 50, "the same in every row"),
        ([f"u{n}" for n in range(50)], "look like ids"),
        ([[1], {"y": 2}], "hold lists or objects"),
        ([None, None], "have no value"),
    ],
)
def test_a_feature_that_is_left_out_gets_a_note(values, cause):
    feature, [note] = inferred(values)
    assert feature is None
    assert cause in note
    assert note.endswith("'x'")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["vip", None], ["vip"]),
        ([[0.5, 1, 2], [0.25, 0, 1]], Feature(vector=3)),
        ([1, None], ["1"]),
        ([1, 2, "NA", ""], Feature(min=1, max=2)),
        (["", "x" * 300, "X"], ["", "X", "x" * 300]),
        (["old"] * 30_001 + ["new"] + ["old"] * 30_000, ["new", "old"]),
    ],
)
def test_a_feature_that_tells_any_rows_apart_is_kept(values, kind):
    assert inferred(values) == (kind, [])


def test_text_among_a_features_numbers_gets_a_note():
    feature, [note] = inferred([*range(20), "old"])
    assert (feature, "'old'" in note) == (Feature(min=0, max=19), True)


def estimates(found):
    return [estimate for it in found.values() for estimate in (it.ips, it.snips, it.dr)]


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1e6])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_unit_of_the_reward_changes_no_conclusion(unit, sign):
    paid = (sign * np.random.default_rng(0).normal([1, 2], 0.5, (200, 2))).tolist()
    mine = {"mine": parse_experiment("mine", {"arms": ["a", "b"], "policy": "ucb"})}

    def in_ones(unit):
        rows = [row(arm, it * unit) for pair in paid for arm, it in zip("ab", pair, strict=True)]
        found, _ = results(rows, ["thompson"], mine)
        return np.array([(it.value, it.lower, it.upper) for it in estimates(found)]) / unit

    assert in_ones(unit) == pytest.approx(in_ones(1), rel=1e-4)


@pytest.mark.parametrize(("usual", "rare"), [(0, 1), (1, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_rare_rewards_give_possible_values_and_prove_nothing_of_an_arm_without_one(
    usual, rare, seed
):
    rng = np.random.default_rng(seed)
    rows = [
        row(
            str(arm),
            rare if arm < 10 and rng.random() < 0.03 else usual,
            1 / 20,
            features=json.dumps({"site": f"s{rng.geometric(0.3)}"}).encode(),
        )
        for arm in rng.integers(20, size=1_500)
    ]
    found, _ = results(rows, ["thompson"])
    assert all(0 <= it.lower <= it.value <= it.upper <= 1 for it in estimates(found))
    without = {arm: found[arm] for arm in map(str, range(10, 20))}
    assert all(it.lower <= usual <= it.upper for it in estimates(without))


def test_a_contextual_candidate_wins_where_context_matters():
    rows = Game(WORLDS["smooth"](), 0, keep_log=True, min_exploration=1).play_to(4_000).rows
    found, _ = results(rows)
    assert found["kernel-ucb"].dr.lower > found["thompson"].dr.upper
    robust, plain = found["kernel-ucb"].dr, found["kernel-ucb"].ips
    assert robust.upper - robust.lower < plain.upper - plain.lower


def test_a_candidate_cannot_profit_from_the_rows_that_it_is_scored_on():
    rng = np.random.default_rng(0)
    noise = [
        row(arm, float(rng.random() < 0.5), features=json.dumps({"x": rng.random()}).encode())
        for arm in rng.choice(["a", "b"], 1_000).tolist()
    ]
    found, _ = results(noise, ["ucb-tree"])
    assert found["ucb-tree"].snips.lower < 0.5 < found["ucb-tree"].snips.upper


def test_a_files_candidate_plays_only_its_own_arms():
    rows = [row("a", 1, 1 / 3), row("b", 0, 1 / 3), row("c", 0, 1 / 3)] * 100
    poor = parse_experiment("poor", {"arms": ["new", "c", "b"]})
    assert results(rows, from_file={"poor": poor})[0]["poor"].ips.value == 0
    with pytest.raises(ArmstreamError, match="none of the log's arms"):
        results(rows, from_file={"other": parse_experiment("other", {"arms": ["x"]})})


@pytest.mark.parametrize("world", ["b", "sleeping"])
def test_intervals_cover_the_truth_in_logs_of_a_learning_policy(world):
    pairs = [pair for seed in range(25) for pair in valued(WORLDS[world](), seed, 1_500, "ucb")]
    for name in ("ips", "snips", "dr"):
        found = [(getattr(value, name), truth) for value, truth in pairs]
        assert np.mean([it.lower <= truth <= it.upper for it, truth in found]) >= 0.93
    # And not by being wide: a plain mean of n rewards has an interval of up to 1.96 / √n.
    supported = [it for it, _ in pairs if it.effective_rows >= LEAST_EFFECTIVE_ROWS]
    widths = [(it.snips.upper - it.snips.lower) * it.effective_rows**0.5 for it in supported]
    assert np.median(widths) < 1.96


@pytest.mark.skipif("ARMSTREAM_TEST_DATA" not in os.environ, reason="needs the Open Bandit files")
@pytest.mark.parametrize("name", ["obd-men-bts.csv.gz", "obd-men-random.csv.gz"])
def test_the_open_bandit_files_agree_with_a_plain_loop(name):
    assert compare_with_plain_loop(Path(os.environ["ARMSTREAM_TEST_DATA"], name))[1] < 1e-12


def test_a_row_whose_arm_was_not_on_offer_is_left_out():
    stray = row("a", 1, arms=("b",), reason="by hand")
    _, found = results([row("a", 0), row("b", 0), stray])
    assert (found.rows, found.left_out) == (2, {"whose arm was not on offer": 1})
