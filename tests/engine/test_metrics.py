"""Metrics go through the join with the reward, and those with a weight make up the objective."""

import numpy as np
import pytest

from armstream.formats.updates import read_update
from armstream_schemas import limits
from testkit.engine import Rig

METRICS = {
    "revenue": {"weight": 1},
    "discount": {"weight": -1},
    "refund": {"better": "lower"},
    "days": {"default": None, "combine": "last"},
}
SILENT = {"revenue": 0, "discount": 0, "refund": 0, "days": None}


def apply(rig, metrics=METRICS, positions=1, **reward):
    reward = {"window": "10s", "range": [-50, 500]} | reward
    rig.apply(arms=["a", "b"], metrics=metrics, reward=reward, positions=positions)


def started(**settings):
    rig = Rig()
    apply(rig, **settings)
    rig.context("x", unit="ann")
    rig.run()
    return rig


def closed_of(rig):
    records = [record for slot in range(rig.count) for record in rig.logs["updates", slot]]
    return [closed for record in records if (closed := read_update(record.value).closed)]


@pytest.mark.parametrize(
    ("events", "reward", "status", "metrics"),
    [
        ([], 0, "defaulted", {}),
        ([{"reward": 2}], 2, "rewarded", {}),
        (
            [{"metrics": {"revenue": 59.5, "discount": 5}}],
            54.5,
            "rewarded",
            {"revenue": 59.5, "discount": 5},
        ),
        ([{"reward": 2, "metrics": {"discount": "5"}}], -3, "rewarded", {"discount": 5}),
        ([{"metrics": {"refund": True, "days": None}}], 0, "defaulted", {"refund": 1}),
        (
            [{"metrics": {"revenue": 3, "days": 4}}, {"metrics": {"revenue": 4, "days": 2}}],
            7,
            "rewarded",
            {"revenue": 7, "days": 2},
        ),
        ([{"metrics": {"revenue": 3}, "reward_id": "o"}] * 2, 3, "rewarded", {"revenue": 3}),
    ],
)
@pytest.mark.parametrize("by_unit", [None, "last"])
def test_metrics_are_combined_and_weighted(events, reward, status, metrics, by_unit):
    rig = started(by_unit=by_unit)
    for event in events:
        (rig.reward_unit if by_unit else rig.reward)(
            "ann" if by_unit else "x", **{"reward": None} | event
        )
        rig.run(10)
        for slot in range(rig.count):
            rig.restore(slot)
    rig.finish()
    [outcome], [closed] = rig.outcomes, closed_of(rig)
    assert (outcome["reward"], outcome["status"]) == (reward, status)
    assert outcome["metrics"] == SILENT | metrics
    assert closed.rewards == [reward]
    assert not rig.dead_letters
    for name, value in outcome["metrics"].items():
        np.testing.assert_equal(closed.metric(name), np.array([value], float))


def test_with_no_default_the_reward_is_null_until_a_part_of_it_is_sent():
    rig = started(default=None)
    rig.context("y")
    rig.reward("x", None, metrics={"refund": 1})
    rig.reward("y", None, metrics={"revenue": 8})
    rig.finish()
    assert {outcome["id"]: outcome["reward"] for outcome in rig.outcomes} == {"x": None, "y": 8}


def test_a_decision_that_was_not_shown_gets_no_defaults():
    rig = started(needs_shown=True)
    rig.finish()
    assert rig.outcomes[0]["metrics"] == dict.fromkeys(METRICS)


@pytest.mark.parametrize(
    ("metrics", "reason", "detail"),
    [
        ({"revenu": 1}, "malformed", "no metric 'revenu'; did you mean 'revenue'?"),
        ({"revenue": "much"}, "malformed", "metrics.revenue is not a number"),
        ({"revenue": 1e300}, "out_of_range", "metrics.revenue is beyond"),
        ({"revenue": [1]}, "malformed", "metrics"),
        ({"days": None}, "malformed", "a reward"),
        ({str(number): 1 for number in range(33)}, "too_large", "more than 32 metrics"),
        ({"x" * 65: 1}, "too_large", "longer than 64"),
    ],
)
@pytest.mark.parametrize("subject", [{"id": "x"}, {"unit": "ann"}, {"unit": "nobody"}])
def test_a_bad_metric_is_a_dead_letter_that_names_it(metrics, reason, detail, subject):
    rig = started(by_unit="last")
    rig.send("rewards", {"experiment": "e", "metrics": metrics} | subject)
    rig.finish()
    [letter] = rig.dead_letters
    assert letter["reason"] == reason
    assert detail in letter["detail"]
    assert rig.outcomes[0]["metrics"] == SILENT


def test_without_a_range_a_weighted_metric_is_checked_like_the_reward():
    rig = started(metrics={"revenue": {"weight": 0.1}}, range=None)
    rig.reward("x", None, metrics={"revenue": 11})
    rig.reward("x", None, metrics={"revenue": 5})
    rig.finish()
    assert "declare the experiment's reward.range" in rig.dead_letters[0]["detail"]
    assert rig.outcomes[0]["reward"] == 0.5


def test_a_pending_decision_keeps_its_metrics_and_its_reward_when_they_change():
    rig = started(metrics={"old": {}})
    apply(rig, {"new": {}})
    rig.context("y")
    rig.reward("x", 1, metrics={"old": 2, "new": 3})
    rig.reward("y", 1, metrics={"new": 3})
    rig.finish()
    found = {outcome["id"]: (outcome["reward"], outcome["metrics"]) for outcome in rig.outcomes}
    assert found == {"x": (1, {"old": 2}), "y": (1, {"new": 3})}
    assert rig.ledger().decisions == 2
    assert not rig.dead_letters


def test_metrics_after_the_reward_that_closed_the_window_are_late():
    rig = started(metrics={"cost": {}}, learn="on_reward", default=None)
    for event in [
        {"reward": None, "metrics": {"cost": 2}},
        {},
        {"reward": None, "metrics": {"cost": 5}},
    ]:
        rig.reward("x", **event)
        rig.run(10)
    assert rig.outcomes[0]["metrics"] == {"cost": 2}
    assert [letter["reason"] for letter in rig.dead_letters] == ["late"]


def test_a_rankings_metrics_go_by_position():
    rig = started(positions=2)
    first, second = (place["arm"] for place in rig.decisions[0]["ranking"])
    rig.reward("x", None, arm=first, metrics={"revenue": 3})
    rig.reward("x", None, arm=second, metrics={"revenue": 9, "discount": 1, "days": 2})
    rig.reward("x", None, metrics={"revenue": 100})
    rig.finish()
    [outcome], [closed] = rig.outcomes, closed_of(rig)
    assert [(place["reward"], place["metrics"]["revenue"]) for place in outcome["ranking"]] == [
        (3, 3),
        (8, 9),
    ]
    assert outcome["reward"] == 11
    assert outcome["metrics"] == {"revenue": 12, "discount": 1, "refund": 0, "days": 2}
    assert np.frombuffer(closed.placed_metrics["revenue"]).tolist() == [3, 9]
    assert "names its arm" in rig.dead_letters[0]["detail"]


def test_the_most_metrics_with_the_longest_names_fit_kafkas_records():
    names = [chr(0x1F600 + number) * limits.METRIC_NAME_CHARS for number in range(limits.METRICS)]
    rig = Rig(slots=1)
    apply(rig, {name: {} for name in names})
    for id in range(300):
        rig.context(id)
        rig.reward(id, None, metrics=dict.fromkeys(names, 1))
    rig.finish()
    assert sum(outcome["metrics"][names[-1]] for outcome in rig.outcomes) == 300
