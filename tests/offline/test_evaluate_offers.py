"""`evaluate` on rankings, items and arm features, against values that are known exactly."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from armstream.model import Model, Offers, Shown
from armstream.offline.evaluate import replay
from armstream.offline.evaluate.players import ModelPlayer
from armstream.offline.evaluate.rounds import Rounds
from armstream.offline.evaluate.run import answer
from armstream.offline.evaluate.setup import Question
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.log import Log, read_file
from armstream.offline.logs.outcome import LoggedOutcome, Placed
from armstream_schemas import ArmstreamError, parse_experiment
from benchmarks.estimates.ranked import ARMS, EVEN, LOGGER, SHELF, marginal_rows, rankings, truth

CANDIDATE = dict(zip(ARMS, (1, 6, 2, 1), strict=True))


class Fixed(ModelPlayer):
    """A candidate that does not learn, so that its true value is known."""

    def chances(self, rounds, left):
        liked = left * np.array(list(CANDIDATE.values()))
        return liked / liked.sum(axis=1, keepdims=True)


def valued(rows, **question):
    found = answer(Log("log", list(rows)), Question(**question))
    return {(it.policy, it.position): it for it in found.results}, found


@pytest.mark.parametrize("cascade", [True, False], ids=["given those above", "marginal"])
def test_each_kind_of_probability_gives_the_true_values(cascade, monkeypatch):
    monkeypatch.setattr(replay, "ModelPlayer", Fixed)
    rows = rankings(8_000) if cascade else marginal_rows(8_000)
    values, found = valued(
        rows, from_file={"mine": SHELF}, probabilities=None if cascade else "marginal"
    )
    for policy, likes in ("uniform", EVEN), ("mine", CANDIDATE):
        for position, true in truth(likes, cascade).items():
            value = values[policy, position]
            for estimate in value.ips, value.snips, value.dr:
                assert estimate.lower < true < estimate.upper < estimate.lower + 0.14
            assert value.mean_weight == pytest.approx(1, abs=0.06)
    assert found.logged == pytest.approx(truth(LOGGER, cascade)[None], abs=0.02)
    assert values["b", 1].dr.lower < 0.6 < values["b", 1].dr.upper
    if cascade:
        assert ("b", 2) not in values
        assert "Not estimated: a fixed arm below" in found.scope[1]
        # This world tells the two apart: taken for marginal, the probabilities give another value.
        mistaken = np.mean([it.ranking[1].reward / 4 / it.ranking[1].probability for it in rows])
        assert mistaken < values["uniform", 2].ips.lower
    else:
        assert values["b", 2].dr.lower < 0.3 < values["b", 2].dr.upper


def test_a_candidates_chances_are_those_that_a_worker_would_draw_with():
    shown = [it for row in rankings(200) for it in row.by_position()]
    learner, model = ModelPlayer(SHELF), Model(SHELF)
    learner.learn(shown)
    x, _ = model.encode([b""] * len(shown), 0)
    rewards, positions = np.array([it.reward for it in shown]), [it.position for it in shown]
    model.learn(
        Shown.of(
            model.experiment,
            [it.arm for it in shown],
            x,
            rewards,
            [0] * len(shown),
            positions=positions,
        )
    )
    [[first, second]] = model.draw(
        Offers(x[:1], [list(ARMS)]), 0, np.random.default_rng(0)
    ).rankings
    left = np.array([[arm != first.arm for arm in ARMS]])
    below = learner.chances(Rounds(rankings(1), 2, {}), left)
    assert below[0, ARMS.index(second.arm)] == pytest.approx(second.probability)


def test_a_row_for_each_position_gives_what_whole_rankings_give():
    whole = rankings(150)
    for number, row in enumerate(whole):
        row.id = str(number)
    flat = [it for row in whole for it in list(row.by_position())[::-1]]
    stray = LoggedOutcome(arm="a", reward=1, probability=0.5, position=1, id="lone")
    values, found = valued([*flat, stray], probabilities="conditional")
    assert values == valued(whole)[0]
    assert found.left_out == {"below a missing position": 1}


def test_short_rankings_and_unseen_positions_add_up_as_outcomes_do():
    one = LoggedOutcome(arm="a", reward=1, arms=("a",), ranking=(Placed("a", 1, 1),))
    two = (
        (Placed("a", 1, 0.5), Placed("b", 1, 1)),
        (Placed("b", 1, 0.5), Placed("a", None, 1, False)),
    )
    rows = [LoggedOutcome(arm="a", reward=1, arms=("a", "b"), ranking=it) for it in two]
    values, found = valued([one, one, *rows])
    assert found.logged == values["uniform", None].ips.value == 1.25


def stories(count, arms):
    """Each story's best arm is another, and it alone is clicked."""
    rng = np.random.default_rng(0)
    for story, arm in zip(rng.integers(4, size=count), rng.integers(2, size=count), strict=True):
        name, reward = arms(story)[arm], float(arm == story % 2)
        yield LoggedOutcome(arm=name, reward=reward, probability=0.5, item=f"story-{story}")


def test_a_model_for_each_item_is_seen_to_beat_one_for_all():
    candidates = {
        "each": parse_experiment("e", {"arms": ["a", "b"], "per_item": True}),
        "one": parse_experiment("e", {"arms": ["a", "b"]}),
    }
    values, found = valued(stories(1_500, lambda _: "ab"), from_file=candidates)
    assert values["each", None].dr.lower > 0.85
    assert values["one", None].dr.lower < 0.5 < values["one", None].dr.upper
    assert not found.scope


def test_items_with_arms_of_their_own_offer_only_those():
    values, found = valued(stories(400, lambda it: (f"{it}a", f"{it}b")), by_item=True)
    assert values["uniform", None].mean_weight == 1
    assert "offer all of its item's arms" in found.notes[0]


def test_a_new_arm_is_valued_by_its_features():
    rng, rows = np.random.default_rng(0), []
    for number, pick in enumerate(rng.integers(2, size=1_200).tolist()):
        arms, good = (f"{number}x", f"{number}y"), int(rng.integers(2))
        features = {arm: {"cheap": at == good, "tags": []} for at, arm in enumerate(arms)}
        fields = {"arms": arms, "arm_features": json.dumps(features).encode()}
        rows.append(
            LoggedOutcome(arm=arms[pick], reward=float(pick == good), probability=0.5, **fields)
        )
    values, found = valued(rows)
    assert values["squarecb", None].dr.lower > 0.75
    assert found.arm_features == ["cheap"]
    assert (
        "of the arms' features, left out features that hold lists or objects: 'tags'" in found.notes
    )


def test_features_of_the_played_arm_alone_do_not_give_it_away():
    rows = [
        LoggedOutcome(arm=arm, reward=1, probability=0.5, own_features=(b'{"size":%d}' % (n % 3),))
        for n, arm in enumerate(np.random.default_rng(0).choice(["a", "b"], 600).tolist())
    ]
    for row in rows:
        row.reward = float(row.own_features[0] != b'{"size":1}')
    values, _ = valued(rows)
    assert values["squarecb", None].mean_weight == pytest.approx(1, abs=0.1)
    assert values["squarecb", None].snips.lower < 2 / 3 < values["squarecb", None].snips.upper


def test_a_plain_log_gives_the_same_plain_estimates_beside_an_offer_policy():
    def plain():
        return list(stories(200, lambda _: "ab"))

    alone, beside = (valued(plain(), policies=it)[0] for it in (["ucb"], ["ucb", "squarecb"]))
    for key in ("a", None), ("uniform", None), ("ucb", None):
        assert beside[key].ips.value == pytest.approx(alone[key].ips.value)
    assert beside["squarecb", None].rows == 200


@pytest.mark.parametrize(
    ("rows", "question", "cause"),
    [
        (marginal_rows, {}, "say what its probabilities are: --probabilities marginal"),
        (marginal_rows, {"probabilities": "conditional"}, "needs an 'id' in each row"),
        (rankings, {"probabilities": "marginal"}, "whose probabilities are not marginal"),
        (rankings, {"by_item": True}, "has no items"),
        (rankings, {"from_file": {"c": parse_experiment("c", {"arms": ARMS})}}, "positions: 2"),
        (lambda n: stories(n, lambda _: "ab"), {"from_file": {"c": SHELF}}, "no 'ranking'"),
    ],
)
def test_what_cannot_be_estimated_is_refused(rows, question, cause):
    with pytest.raises(ArmstreamError, match=cause):
        valued(rows(10), **question)


def test_the_open_bandit_files_are_read_with_their_positions():
    path = Path(os.environ.get("ARMSTREAM_TEST_DATA", "")) / "obd-men-random.csv.gz"
    if not path.exists():
        pytest.skip("the Open Bandit files are not in ARMSTREAM_TEST_DATA")
    log = read_file(path, Columns(arm="item_id", reward="click", position="position"))
    earned = [np.mean([it.reward for it in log.rows if it.position == at]) for at in range(3)]
    values, _ = valued(log.rows, probabilities="marginal")
    found = [values["uniform", at].ips.value for at in (1, 2, 3, None)]
    assert found == pytest.approx([*earned, sum(earned)])
