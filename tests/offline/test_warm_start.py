import json

import numpy as np
import pytest

from armstream.engine.learn.trainer import teach
from armstream.formats.history import History
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import Update
from armstream.model import Model, Offers
from armstream.offline.logs.log import Log
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.offline.logs.teachable import prepare
from armstream.offline.warm_start import OVERLAPPING, PART_ROWS, TAUGHT, plan
from armstream.results.books.ledger import Ledger
from armstream_schemas import ArmstreamError, limits, parse_experiment

NOW = 1_800_000_000_000
SIZE = 2 * PART_ROWS + 500
TIMINGS = {
    "no times": lambda n: None,
    "one time": lambda n: NOW - 1,
    "tied times": lambda n: NOW - 10**6 + n // 7,
}


class Learner:
    def __init__(self, **settings):
        self.experiment = parse_experiment("e", {"arms": ["a", "b"], "epoch": 5, **settings})
        self.model, self.ledger = Model(self.experiment), Ledger()

    def plan(self, rows, separate=False):
        self.log = Log("log", list(rows))
        prepare(self.log, "e", self.experiment)
        return plan(self.log, "e", self.experiment, self.ledger.taught, NOW, separate)

    def take(self, parts):
        for part in parts:
            teach(unpack(pack(part), Update | History), self.model, self.ledger, self.experiment)
            self.ledger = unpack(pack(self.ledger), Ledger)

    def warm_start(self, rows, separate=False):
        planned = self.plan(rows, separate)
        self.take(planned.parts)
        return planned.left_out


def history(count, time=TIMINGS["tied times"], seed=0):
    luck = np.random.default_rng(seed).random(count)
    return [
        LoggedOutcome(arm="ab"[n % 2], reward=float(luck[n] < (0.2, 0.7)[n % 2]), time=time(n))
        for n in range(count)
    ]


def test_history_teaches_the_model_and_leaves_the_totals_alone():
    learner = Learner()
    learner.warm_start(history(SIZE))
    assert learner.model.probabilities(Offers(np.zeros((1, 0), np.float32)), NOW)[0, 1] > 0.98
    totals = [(it.pulls, it.outcomes, it.reward_sum) for it in learner.ledger.arms.values()]
    assert totals == [(0, 0, 0)] * 2
    assert (learner.ledger.taught_rows, learner.ledger.arms["a"].count) == (SIZE, SIZE / 2)


@pytest.mark.parametrize("timing", TIMINGS.values(), ids=TIMINGS)
class TestNothingCountsTwice:
    def test_on_a_second_run(self, timing):
        learner = Learner()
        learner.warm_start(history(SIZE, timing))
        once = learner.model.dump()
        assert learner.warm_start(history(SIZE, timing)) == {TAUGHT: SIZE}
        assert learner.warm_start(history(SIZE, timing)[::-1]) == {TAUGHT: SIZE}
        assert learner.model.dump() == once

    def test_after_an_interrupted_run(self, timing):
        learner = Learner()
        learner.take(learner.plan(history(SIZE, timing)).parts[:1])
        assert learner.warm_start(history(SIZE, timing)) == {TAUGHT: PART_ROWS}
        assert learner.warm_start(history(SIZE, timing)) == {TAUGHT: SIZE}
        assert learner.ledger.taught_rows == SIZE

    def test_when_the_log_has_grown(self, timing):
        learner = Learner()
        learner.warm_start(history(100, timing))
        assert learner.warm_start(history(SIZE, timing)) == {TAUGHT: 100}
        assert learner.ledger.taught_rows == SIZE

    def test_when_an_older_copy_comes_later(self, timing):
        learner = Learner()
        for rows in (100, SIZE, 90, 700):
            learner.warm_start(history(rows, timing))
        assert learner.ledger.taught_rows == SIZE

    def test_when_two_runs_overlap(self, timing):
        learner = Learner()
        short, long = (learner.plan(history(n, timing)).parts for n in (SIZE - 100, SIZE))
        learner.take(part for pair in zip(short, long, strict=True) for part in pair)
        assert learner.ledger.taught_rows == SIZE - 100
        learner.warm_start(history(SIZE, timing))
        assert learner.ledger.taught_rows == SIZE


def test_an_export_that_overlaps_an_earlier_one_adds_only_its_later_rows():
    learner, rows = Learner(), history(1_400)
    learner.warm_start(rows[:700])
    assert learner.warm_start(rows[300:]) == {OVERLAPPING: 400}
    assert learner.ledger.taught_rows == 1_400


def test_a_separate_log_of_the_same_period_is_taught_once_when_asked():
    learner, other = Learner(), history(700, seed=1)
    learner.warm_start(history(140)[70:])
    assert learner.warm_start(other) == {OVERLAPPING: 70}
    assert learner.warm_start(other, separate=True) == {TAUGHT: 630}
    assert learner.warm_start(other, separate=True) == {TAUGHT: 700}
    assert learner.ledger.taught_rows == 770


def test_two_different_logs_with_no_times_are_both_taught():
    learner = Learner()
    for seed in (0, 1, 0, 1):
        learner.warm_start(history(500, TIMINGS["no times"], seed))
    assert learner.ledger.taught_rows == 1_000


def test_rows_that_do_not_teach_are_left_out_and_counted():
    learner = Learner()
    rows = [
        LoggedOutcome(arm="a", reward=1.0, epoch=4, reason="locked"),
        LoggedOutcome(arm="a", reward=1.0, epoch=5, experiment="another"),
        LoggedOutcome(arm="a", reward=1.0, epoch=5, experiment="e"),
        LoggedOutcome(arm="a", reward=1.0, reason="holdout"),
        LoggedOutcome(arm="a", reward=1.0, status="not_shown"),
        LoggedOutcome(arm="a", reward=None),
        LoggedOutcome(arm="typo", reward=1.0),
    ]
    assert learner.warm_start(rows) == {"of unknown arms": 1}
    assert list(learner.log.left_out) == ["of the live epoch", "holdout", "not shown", "no reward"]
    assert learner.log.notes == ["the experiment has no arm 'typo'"]
    assert (learner.ledger.taught_rows, list(learner.ledger.arms)) == (2, ["a"])


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        ([LoggedOutcome(arm="x", reward=1.0)], {}, "none of the experiment's arms"),
        ([LoggedOutcome(arm="", action={"price": 2.0}, reward=1.0)], {}, "has continuous actions"),
        ([LoggedOutcome(arm="a", reward=84.5)], {}, "declare reward.range"),
        ([LoggedOutcome(arm="a", reward=None)], {}, "no row that can teach"),
        (
            [LoggedOutcome(arm="a", reward=1.0), LoggedOutcome(arm="a", reward=1.0, time=1)],
            {},
            "1 rows have no time",
        ),
        (
            [LoggedOutcome(arm="a", reward=1.0)],
            {"features": {"day": {"cycle": "1d"}}},
            "--time-column",
        ),
    ],
)
def test_a_log_that_cannot_teach_is_refused(rows, settings, cause):
    with pytest.raises(ArmstreamError, match=cause):
        Learner(**settings).plan(rows)


def test_a_row_from_the_future_is_taught_as_of_now():
    [part] = Learner().plan([LoggedOutcome(arm="a", reward=1.0, time=2 * NOW)]).parts
    assert part.times == [NOW]


def test_under_a_half_life_old_rows_count_for_less_in_the_ledger():
    learner = Learner(half_life="1h")
    learner.warm_start(
        LoggedOutcome(arm="a", reward=1.0, time=NOW - 3_600_000 * age) for age in (2, 1, 0)
    )
    assert learner.ledger.arms["a"].recent == pytest.approx((1.75, 1.75))


def test_features_are_learned():
    learner = Learner(features={"device": ["phone", "desktop"]})
    contexts = [json.dumps({"device": device}).encode() for device in ("phone", "desktop")]
    learner.warm_start(
        LoggedOutcome(
            arm="ab"[n % 2], reward=float(n % 2 == n // 2 % 2), features=contexts[n // 2 % 2]
        )
        for n in range(400)
    )
    x, _ = learner.model.encode(contexts, NOW)
    assert learner.model.predict(Offers(x), 0).argmax(axis=1).tolist() == [0, 1]


def test_features_that_are_absent_or_unreadable_are_pointed_out():
    learner = Learner(features={"age": {"min": 0, "max": 99}})
    learner.plan([LoggedOutcome(arm="a", reward=1.0)])
    assert "no row has these features of the experiment: 'age'" in learner.log.notes[0]
    planned = learner.plan([LoggedOutcome(arm="a", reward=1.0, features=b'{"age":"old"}')])
    assert planned.unreadable_features == 1
    learner.plan([LoggedOutcome(arm="a", reward=1.0, features=b'{"age":3,"Device":"phone"}')])
    assert learner.log.notes == ["left out features that the experiment does not have: 'Device'"]


def test_a_mixed_outcome_teaches_nothing():
    learner = Learner()
    learner.warm_start(LoggedOutcome(arm="a", reward=1.0, mixed=it) for it in (True, False))
    assert (learner.ledger.taught_rows, learner.log.left_out) == (1, {"mixed": 1})


def test_continuous_actions_are_learned():
    learner = Learner(arms=[], actions={"price": {"min": 0, "max": 50}}, baseline={"price": 5})
    prices = np.random.default_rng(0).uniform(0, 50, 3_000).tolist()
    learner.warm_start(
        LoggedOutcome(arm="", action={"price": price}, reward=1 - abs(price - 40) / 50)
        for price in prices
    )
    assert 33 < learner.model.best_actions(np.zeros((1, 0), np.float32))[0, 0] < 47


def test_parts_fit_in_a_record_with_the_longest_names_and_the_most_features():
    arm = "😀" * limits.NAME_CHARS
    features = {f"x{n}": {"min": 0, "max": 1} for n in range(limits.FEATURES)}
    learner = Learner(arms=[arm], features=features, policy="linucb")
    parts = learner.plan([LoggedOutcome(arm=arm, reward=0.3, time=NOW)] * 1_000).parts
    assert max(len(pack(part)) for part in parts) < 500_000
