import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armstream.formats.stored import pack, unpack
from armstream.formats.updates import Opened, Update
from armstream.results.books.ledger import Ledger, scaled_rewards
from armstream.results.books.sample import SAMPLE_BYTES, SAMPLE_ROWS, arm_code
from armstream_schemas import limits, parse_experiment
from benchmarks.estimates.play import outcomes

REVENUE = parse_experiment("e", {"arms": ["a", "b"], "reward": {"range": [0, 10]}})
EVERYTHING = parse_experiment(
    "e",
    {
        "arms": ["a", "b"],
        "features": {"x": {"min": 0, "max": 1}},
        "reward": {"range": [0, 10]},
        "holdout": 0.5,
        "half_life": "1s",
    },
)
ROWS = st.tuples(
    st.sampled_from(["a", "b", "gone"]),
    st.none() | st.integers(-5, 15).map(float),
    st.sampled_from(["rewarded", "defaulted", "not_shown"]),
    st.sampled_from(["policy", "holdout", "locked", "paused"]),
)


def update(**fields):
    return Update("e", "lineage", 0, 0, **fields)


def numbered(start, stop, width=1):
    """Outcomes whose features are their own number."""
    numbers = np.arange(start, stop, dtype=np.float32).repeat(width)
    count = stop - start
    return update(closed=outcomes(["a"] * count, [1.0] * count, features=numbers.tobytes()))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(ROWS, min_size=1, max_size=8), max_size=6))
def test_totals_equal_the_topics_and_restarts_change_nothing(batches):
    steady, restarted = Ledger(), Ledger()
    for number, rows in enumerate(batches, start=1):
        arms, rewards, statuses, reasons = map(list, zip(*rows, strict=True))
        closed = outcomes(
            arms,
            rewards,
            700 * number,
            statuses=statuses,
            reasons=reasons,
            features=bytes(4 * len(rows)),
            holdout=0.5,
            units=list(range(len(rows))),
        )
        news = update(opened=Opened(0, {arm: arms.count(arm) for arm in arms}, {}), closed=closed)
        steady.record(news, EVERYTHING)
        restarted.record(news, EVERYTHING)
        restarted = unpack(pack(restarted), Ledger)

    assert pack(restarted) == pack(steady)
    for name in ("a", "b", "gone"):
        own = [row[1] or 0 for rows in batches for row in rows if row[0] == name]
        arm = steady.arm(name)
        assert (arm.pulls, arm.outcomes, arm.reward_sum) == (len(own), len(own), sum(own))


def test_only_usable_rewards_are_evidence_and_they_are_clipped():
    statuses = ["rewarded", "rewarded", "rewarded", "defaulted", "not_shown"]
    closed = outcomes("aaaaa", [5.0, 30.0, -2.0, None, 40.0], statuses=statuses)
    ledger = Ledger()
    ledger.record(update(closed=closed), REVENUE)

    arm = ledger.arms["a"]
    assert (arm.count, arm.total, arm.squares, arm.reward_sum) == (3, 1.5, 1.25, 73)
    assert ledger.clipped == 2
    assert ledger.statuses == {"rewarded": 3, "defaulted": 1, "not_shown": 1}
    np.testing.assert_equal(scaled_rewards(closed, REVENUE), [0.5, 1, 0, math.nan, math.nan])


def test_true_regret_and_dead_letters_add_up():
    ledger = Ledger()
    for raw in (None, 2.0, -1.0):
        closed = outcomes("a", [0.0], truths=1, pseudo_regret=0.5, raw_regret=raw)
        ledger.record(update(closed=closed, dead_letters={"late": 2}), REVENUE)
    assert (ledger.truths, ledger.pseudo_regret, ledger.raw_regret) == (3, 1.5, 1.0)
    assert ledger.dead_letters == {"late": 6}


def test_the_longest_retired_arms_are_forgotten_and_live_ones_never():
    ledger = Ledger()
    for name in ["a", *(f"old-{n}" for n in range(limits.RETIRED_ARMS + 50))]:
        ledger.record(update(opened=Opened(0, {name: 1}, {})), REVENUE)
    assert len(ledger.arms) <= limits.RETIRED_ARMS + 2
    assert {"a", "old-50"} <= ledger.arms.keys()
    assert "old-0" not in ledger.arms
    assert ledger.decisions == limits.RETIRED_ARMS + 51


def test_the_sample_is_uniform_however_the_outcomes_are_batched():
    experiment = parse_experiment("e", {"arms": ["a"], "features": {"x": {"min": 0, "max": 1}}})
    samples = []
    for size in (1_000, 125):
        ledger = Ledger()
        for start in range(0, 100_000, size):
            ledger.record(numbered(start, start + size), experiment)
        samples.append(ledger.sample)

    assert samples[0] == samples[1]
    kept = samples[0].columns(experiment)
    assert len(set(kept.features[:, 0].tolist())) == SAMPLE_ROWS
    assert set(kept.arms.tolist()) == {arm_code("a")}
    tenths = np.histogram(kept.features, 10, (0, 100_000))[0]
    assert tenths.tolist() == pytest.approx([500] * 10, abs=70)


def test_a_sample_that_was_stored_with_more_room_shrinks_and_stays_uniform(monkeypatch):
    features = {f"x{n}": {"min": 0, "max": 1} for n in range(13)}
    experiment, ledger = parse_experiment("e", {"arms": ["a"], "features": features}), Ledger()
    with monkeypatch.context() as before:
        before.setattr("armstream.results.books.sample.SAMPLE_BYTES", 520_000)
        ledger.record(numbered(0, 10_000, 13), experiment)
    ledger.record(numbered(10_000, 20_000, 13), experiment)
    assert len(ledger.sample.rows) == SAMPLE_BYTES
    quarters = np.histogram(ledger.sample.columns(experiment).features[:, 0], 4, (0, 20_000))[0]
    assert quarters.tolist() == pytest.approx([250] * 4, abs=50)


def test_the_sample_leaves_out_unusable_rewards():
    experiment = parse_experiment("e", {"arms": ["a"], "features": {"x": {"min": 0, "max": 1}}})
    news = numbered(0, 4)
    news.closed.rewards[0], news.closed.statuses[2] = None, "not_shown"
    ledger = Ledger()
    ledger.record(news, experiment)
    assert ledger.sample.columns(experiment).features[:, 0].tolist() == [1, 3]


def test_a_ledger_stays_small():
    wide = {f"x{n}": {"min": 0, "max": 1} for n in range(limits.FEATURES)}
    # Beside the sample, it has the one row of its example.
    for features, most in ({}, 260), (wide, SAMPLE_BYTES + 4 * len(wide) + 330):
        experiment = parse_experiment("e", {"arms": ["a"], "features": features})
        ledger = Ledger()
        ledger.record(numbered(0, 6_000, len(features)), experiment)
        assert len(pack(ledger)) < most
