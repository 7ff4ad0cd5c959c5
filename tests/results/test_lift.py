import pytest
from msgspec.structs import astuple, replace

from armstream.formats.updates import Update
from armstream.results.books.ledger import Ledger
from armstream.results.lift_words import caveat_of
from armstream_schemas import parse_experiment
from benchmarks.estimates.lift import (
    excludes,
    false_alarms,
    final_lift,
    lift_looks,
    returning_elsewhere,
    smaller_sales,
)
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
    assert astuple(ledger.holdout.lift(HELD))[:7] == astuple(before)[:7]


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


def test_visitors_who_return_on_another_process_do_not_make_equal_arms_look_worse():
    lift = final_lift(returning_elsewhere, seed=0)
    assert lift.lower < 0 < lift.upper
    assert lift.doubt is None


def test_more_but_smaller_sales_that_earn_less_are_no_gain():
    lift = final_lift(smaller_sales, seed=0)
    assert lift.lower > 0 > lift.unclipped.value
    assert (lift.verdict, lift.doubt) == (0, "clipping")
    assert "Clipping matters" in caveat_of(lift, 0.5)


def fair_ledger(policy=20.0, held=10.0, **fields):
    ledger = Ledger()
    record(ledger, "policy", policy, units=range(1_800), **fields)
    record(ledger, "holdout", held, **fields)
    return ledger


def test_a_gain_stands_if_the_unclipped_rewards_agree():
    lift = fair_ledger(policy=80.0).holdout.lift(HELD)
    assert (lift.verdict, lift.value, lift.unclipped.value) == (1, 40, 70)


def test_a_holdout_of_the_wrong_size_gives_no_verdict():
    ledger = fair_ledger()
    record(ledger, "holdout", 10.0)
    lift = ledger.holdout.lift(HELD)
    assert (lift.sign, lift.verdict, lift.doubt) == (1, 0, "sizes")
    assert "has 18% of the outcomes, and should have 10%" in caveat_of(lift, 0.1)


@pytest.mark.parametrize(("reward", "status"), [(None, "defaulted"), (0.0, "not_shown")])
@pytest.mark.parametrize(("held_reward", "doubt"), [(10.0, "missing"), (None, None)])
def test_outcomes_with_no_reward_must_be_as_common_in_both_groups(
    reward, status, held_reward, doubt
):
    ledger = fair_ledger()
    record(ledger, "policy", reward, units=range(1_800), statuses=[status] * 1_800)
    record(ledger, "holdout", held_reward)
    assert ledger.holdout.lift(HELD).doubt == doubt


def test_sums_that_were_stored_clipped_do_not_pass_for_unclipped_ones():
    ledger = fair_ledger(policy=80.0)
    ledger.holdout.unclipped = None
    record(ledger, "policy", 5.0, units=range(1_800))
    record(ledger, "holdout", 10.0)
    lift = ledger.holdout.lift(HELD)
    assert (lift.sign, lift.unclipped.value, lift.verdict) == (1, -5, 0)


def test_the_recent_lift_shows_a_loss_that_the_lifetime_one_hides():
    ledger = Ledger()
    for day in range(1, 61):
        time = day * 86_400_000
        record(ledger, "policy", 20.0 if day < 45 else 8.0, units=range(1_800), time=time)
        record(ledger, "holdout", 10.0, time=time)
    lift = ledger.holdout.lift(HELD)
    assert (lift.sign, lift.recent.sign, lift.recent.value) == (1, -1, -2)


def test_the_recent_lift_is_no_wider_than_the_range_of_rewards():
    ledger, (low, high) = Ledger(), HELD.reward.bounds
    for day in range(1, 9):
        record(ledger, "policy", high, units=range(20), time=day * 86_400_000)
        record(ledger, "holdout", low, units=range(20, 40), time=day * 86_400_000)
    assert ledger.holdout.lift(HELD).recent.upper == high - low
