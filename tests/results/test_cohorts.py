"""Units that came in at different steps of a rollout are compared only with their own holdout."""

import numpy as np
import pytest

from armstream.formats.updates import Update
from armstream.results.books.comparison import Comparison, cells_of
from armstream.results.books.ledger import Ledger
from armstream_schemas import parse_experiment
from benchmarks.estimates.play import outcomes

GUARDED = parse_experiment(
    "e", {"arms": ["a", "b"], "holdout": 0.5, "metrics": {"refund": {"guard": 0.01}}}
)


def record(ledger, rollout, place, reason, count, value):
    closed = outcomes(
        ["a"] * count,
        [value] * count,
        reasons=[reason] * count,
        holdout=0.5,
        rollout=rollout,
        units=[int(place * 2**24) << 32 | unit for unit in range(count)],
        metrics={"refund": np.full(count, value).tobytes()},
    )
    ledger.record(Update("e", "", 0, 0, closed=closed), GUARDED)


def test_a_gap_between_cohorts_is_no_lift_in_the_reward_a_metric_or_a_guard():
    ledger = Ledger()
    record(ledger, 0.2, 0.1, "policy", 200, 0.9)
    record(ledger, 0.2, 0.1, "holdout", 800, 0.8)
    record(ledger, 1.0, 0.6, "policy", 800, 0.2)
    record(ledger, 1.0, 0.6, "holdout", 200, 0.1)
    holdout = ledger.holdout
    # All together, the policy's mean is 0.34 and the holdout's 0.66.
    assert holdout.lift(GUARDED).value == pytest.approx(0.1)
    assert holdout.metrics["refund"].difference().value == pytest.approx(0.1)
    assert holdout.guards["refund"].values.difference().value == pytest.approx(0.1)


def test_a_stretch_has_only_its_own_part_of_each_cohort():
    comparison, units = Comparison(), np.arange(100)
    comparison.add(cells_of(units, units < 50, units % 2), np.where(units < 50, 9.0, 0))
    mark = comparison.copy(32)
    comparison.add(cells_of(units, units < 50, 1), np.where(units < 50, 1.0, 3))
    comparison.add(cells_of(units, units < 0, 2), np.full(100, 50.0))
    assert comparison.since(mark).difference(span=50).value == pytest.approx(2)


def test_the_interval_holds_the_lift_through_a_rollout_at_every_look():
    rng, missed = np.random.default_rng(0), 0
    for _ in range(40):
        comparison, is_held_out, looks = Comparison(), rng.random(4_000) < 0.1, []
        cohorts = np.searchsorted([400, 1_600], np.arange(4_000), "right")
        for taking_part in np.repeat([400, 1_600, 4_000], 3):
            units = rng.integers(taking_part, size=taking_part)
            chances = np.array([0.6, 0.3, 0.1])[cohorts[units]] + 0.05 * ~is_held_out[units]
            cells = cells_of(units, is_held_out[units], cohorts[units])
            comparison.add(cells, 1.0 * (rng.random(len(units)) < chances))
            looks.append(comparison.difference(span=1))
        missed += any(not look.lower <= 0.05 <= look.upper for look in looks)
    assert missed <= 2
