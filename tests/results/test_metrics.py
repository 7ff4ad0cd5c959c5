"""Each metric's means and lift, as `status`, the console, /metrics and `conclude` give them."""

import numpy as np
import pytest

from armstream.cli.commands.status_show import show
from armstream.results.books.guards import Guard
from armstream.results.metrics import worse_metrics
from armstream.results.report import report
from armstream.results.results import Results
from armstream_schemas import limits
from benchmarks.estimates import guards
from testkit.console import pages, status
from testkit.engine import Rig

METRICS = {"<b>refund": {"better": "lower"}, "days": {"default": None}, "unsent": {}}


def played(count=400, offer=lambda id: ["none", "coupon"], **settings):
    """A coupon pays and is refunded. Every other decision takes 3 days."""
    rig = Rig(1)
    rig.apply(**{"arms": ["none", "coupon"], "metrics": METRICS} | settings)
    for id in range(count):
        rig.context(id, arms=offer(id))
    rig.run()
    for decision in rig.decisions:
        for place in decision.get("ranking") or [decision]:
            is_coupon = place["arm"] == "coupon"
            metrics = {"<b>refund": is_coupon, "days": 3 if int(decision["id"]) % 2 else None}
            rig.reward(decision["id"], is_coupon, arm=place["arm"], metrics=metrics)
    rig.finish()
    return rig


def state(rig):
    return rig.catalog.entries["e"].experiment, rig.snapshots.latest["e"]


@pytest.mark.parametrize("shape", [{}, {"arms": "any"}, {"positions": 2}], ids=str)
def test_each_arm_has_the_mean_of_the_values_that_it_has(shape):
    found = status(played(**shape)).metrics
    means = [[metric.arms[arm].mean for arm in ("none", "coupon")] for metric in found]
    assert means == [[0, 1], [3, 3], [0, 0]]


def test_totals_outlive_the_arms_that_the_ledger_forgets():
    rig = played(limits.RETIRED_ARMS + 100, offer=lambda id: [f"story-{id}"], arms="any")
    assert len(rig.ledger().metrics["days"]) <= limits.RETIRED_ARMS
    total = sum(outcome["metrics"]["days"] or 0 for outcome in rig.outcomes)
    assert report("e", *state(rig)).metrics[1].arms[""].sum == total > 0


def test_the_lift_says_which_way_is_good_and_a_constant_has_no_interval(capsys):
    rig = played(holdout=0.5)
    refund, _, unsent = status(rig).metrics
    assert refund.lift.lower > 0
    assert refund.verdict == "worse"
    assert (unsent.lift.lower, unsent.verdict) == (None, None)
    show(status(rig), rig.now)
    assert "WORSE" in capsys.readouterr().out


@pytest.mark.parametrize(("holdout", "against"), [(0.5, "the holdout"), (0, "the baseline")])
def test_a_winner_whose_metric_is_surely_worse_is_warned_of(holdout, against):
    results = Results(*state(played(holdout=holdout)))
    [warning] = worse_metrics(results, "coupon")
    assert warning.startswith("<b>refund")
    assert against in warning


@pytest.mark.parametrize("world", guards.HARMLESS)
def test_a_harmless_metric_stops_nothing(world):
    assert not any(guards.false_alarms(world, seed)[0] for seed in range(4))


def test_refunds_that_rise_are_stopped_even_after_a_long_harmless_past():
    assert guards.stopped_after(0, 0.12, harmless=0) < 10_000
    # All of the evidence together would need more than 50,000.
    assert guards.stopped_after(0, 0.12, harmless=500_000) < 25_000


def test_a_guard_keeps_few_marks():
    guard = Guard()
    for _ in range(586):
        guard.add(np.full(500, 200), np.zeros(500))
    assert list(guard.marks) == [512, 576, 584, 585]


def test_the_console_shows_metrics_and_the_guard_that_stopped_it_as_text():
    metrics = METRICS | {"<b>refund": {"better": "lower", "guard": 0}}
    page = pages(played(holdout=0.5, metrics=metrics)).experiment({"name": "e"}).body.decode()
    assert "The guard on &lt;b&gt;refund has stopped it" in page
    assert 'data-figure="metric_lift"' in page
    assert "<b>refund" not in page
