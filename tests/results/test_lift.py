import pytest
from msgspec.structs import replace

from armstream.formats.updates import Update
from armstream.results.books.ledger import Ledger
from armstream_schemas import parse_experiment
from benchmarks.estimates.lift import excludes, false_alarms, lift_looks
from benchmarks.estimates.play import outcomes

HELD = parse_experiment("e", {"arms": ["a", "b"], "holdout": 0.1, "reward": {"range": [0, 50]}})


def record(ledger, reason, reward, *, experiment=HELD, share=None, units=range(200), **fields):
    count = len(units)
    closed = outcomes(
        ["a"] * count,
        [reward] * count,
        reasons=[reason] * count,
        holdout=share or experiment.holdout,
        units=list(units),
        **fields,
    )
    ledger.record(Update("e", "", 0, 0, closed=closed), experiment)


@pytest.fixture
def ledger():
    ledger = Ledger()
    record(ledger, "policy", 20.0)
    record(ledger, "locked", 80.0)
    record(ledger, "holdout", 10.0)
    return ledger


def test_the_lift_is_the_difference_of_clipped_means(ledger):
    lift = ledger.holdout.lift(HELD)
    assert (lift.value, lift.policy_mean, lift.holdout_mean) == (25, 35, 10)
    assert 20 < lift.lower < 25 < lift.upper < 30


def test_paused_unseen_and_null_outcomes_are_left_out(ledger):
    before = ledger.holdout.lift(HELD)
    record(ledger, "paused", 0.0)
    record(ledger, "policy", 0.0, statuses=["not_shown"] * 200)
    record(ledger, "holdout", None)
    assert ledger.holdout.lift(HELD) == before


@pytest.mark.parametrize("change", [{"holdout": 0.2}, {"baseline": "b"}])
def test_another_share_or_baseline_starts_afresh(ledger, change):
    changed = replace(HELD, **change)
    assert ledger.holdout.lift(changed) is None
    record(ledger, "policy", 5.0, experiment=changed)
    record(ledger, "holdout", 1.0, experiment=changed)
    assert ledger.holdout.lift(changed).value == 4


def test_outcomes_decided_under_an_earlier_share_are_left_out(ledger):
    record(ledger, "holdout", 50.0, share=0.3)
    assert ledger.holdout.lift(HELD).value == 25


def test_a_few_units_give_no_interval_however_often_they_return():
    ledger = Ledger()
    record(ledger, "policy", 20.0)
    record(ledger, "holdout", 10.0, units=[1, 2, 3] * 1_000)
    lift = ledger.holdout.lift(HELD)
    assert (lift.value, lift.lower, lift.upper) == (10, None, None)


@pytest.mark.parametrize("rate", [0.3, 0.02])
def test_with_equal_arms_and_returning_units_constant_looks_seldom_find_a_lift(rate):
    world = {"rate": rate, "units": 300, "share": 0.2, "rounds": 6_000}
    ours, plain = map(sum, zip(*(false_alarms(seed, **world) for seed in range(60)), strict=True))
    assert ours <= 3
    assert plain > 20


def test_a_real_lift_is_found_and_stays_inside_the_interval():
    looks = list(lift_looks(0, rate=0.3, gain=0.5, units=5_000, share=0.1, rounds=10_000))
    assert looks[-1].lower > 0
    assert not any(excludes(it, 0.15) for it in looks)
