"""Rewards meet their decisions. The experiment's window is 10 s, and its grace 1 s."""

import pytest

from armstream_schemas import slot_of
from testkit.engine import Rig

YEAR_2100 = 4_102_444_800_000


def results(rig):
    return {it["id"]: (it["status"], it["reward"]) for it in rig.outcomes}


def reasons(rig):
    return [it["reason"] for it in rig.dead_letters]


def decide(rig, *ids):
    for id in ids:
        rig.context(id)
    rig.run()


def test_a_decision_and_its_outcome_have_the_fields_of_the_contract(rig):
    rig.apply(arms=["a", "b"], reward={"window": "10s"}, keep_features="all")
    given = {"features": {"age": 31}, "arms": ["b"], "unit": "u", "meta": {"page": "/"}}
    rig.context("x", **given)
    rig.run()
    made = rig.now
    rig.run(5_300)
    rig.reward("x")
    rig.finish()
    drawn = {"id": "x", "experiment": "e", "arm": "b", "probability": 1, "reason": "policy"}
    drawn |= {"epoch": 1, "model": 0, "time": made}
    assert rig.decisions == [drawn | {"meta": {"page": "/"}}]
    assert rig.outcomes == [drawn | given | {"reward": 1, "status": "rewarded", "delay_ms": 5_300}]


def test_a_reward_ahead_of_its_context_joins(rig):
    rig.reward("x")
    rig.run()
    rig.run(119_000)
    decide(rig, "x")
    rig.finish()
    assert results(rig) == {"x": ("rewarded", 1)}
    assert rig.outcomes[0]["delay_ms"] == 0


def test_a_reward_with_no_context_is_unmatched_after_two_minutes(rig):
    rig.reward("x")
    rig.run()
    rig.run(119_999)
    assert not rig.dead_letters
    rig.run(1)
    assert reasons(rig) == ["unmatched"]


def test_a_waiting_reward_outlasts_a_backlog_of_contexts(rig):
    rig.context("x")
    rig.reward("x")
    for _ in range(5):
        rig.now += 100_000
        rig.tick()
        for slot in range(rig.count):
            rig.step(slot, topics=["rewards", "relay"])
    rig.finish()
    assert results(rig) == {"x": ("rewarded", 1)}


@pytest.mark.parametrize(("after", "status"), [(9_999, "rewarded"), (10_000, "defaulted")])
def test_a_reward_at_the_very_end_of_the_window_is_outside(rig, after, status):
    decide(rig, "x")
    rig.run(after)
    rig.reward("x")
    rig.finish()
    assert rig.outcomes[0]["status"] == status
    assert reasons(rig) == ["late"] * (status == "defaulted")


def test_a_reward_that_happened_in_time_may_be_sent_during_the_grace(rig):
    decide(rig, "x")
    happened = rig.now + 9_000
    rig.run(10_999)
    rig.reward("x", time=happened)
    rig.finish()
    assert results(rig) == {"x": ("rewarded", 1)}


def test_windows_close_with_no_more_input(rig):
    decide(rig, "x")
    rig.run(10_999)
    assert not rig.outcomes
    rig.run(1)
    assert results(rig) == {"x": ("defaulted", 0)}


def test_rewards_that_came_during_an_outage_longer_than_the_window_join(rig):
    decide(rig, *range(30))
    rig.now += 5_000
    for id in range(30):
        rig.reward(id)
    rig.now += 3_600_000
    for slot in range(rig.count):
        rig.restore(slot)
        rig.tick()
        rig.step(slot, most=1)
    rig.finish()
    assert list(results(rig).values()) == [("rewarded", 1)] * 30


def test_a_record_stamped_in_2100_closes_no_window(rig):
    decide(rig, "x", "y")
    rig.reward("y", timestamp=YEAR_2100)
    rig.context("z", timestamp=YEAR_2100)
    rig.run(1_000)
    assert not rig.outcomes
    rig.reward("x")
    rig.finish()
    assert results(rig) == {"x": ("rewarded", 1), "y": ("rewarded", 1), "z": ("defaulted", 0)}


def test_a_reward_joins_though_the_shard_that_reads_it_lags_past_the_window():
    rig = Rig(3, reward_partitions=5)
    rig.apply(arms=["a"], reward={"window": "10s"})
    decide(rig, "x")
    lagging = (slot_of(b"x", 3) + 1) % 3
    rig.reward("x", partition=lagging)
    rig.run(60_000, slots={0, 1, 2} - {lagging})
    assert not rig.outcomes
    rig.finish()
    assert results(rig) == {"x": ("rewarded", 1)}


@pytest.mark.parametrize(
    ("combine", "rewards", "expected"),
    [
        ("first", [3, 5, 4], 3),
        ("last", [3, 5, 4], 4),
        ("max", [-3, -2, -4], -2),
        ("sum", [80, -80], 0),
        ("sum", [400, 400], 800),
    ],
)
def test_rewards_are_combined_and_the_outcome_is_not_clipped(rig, combine, rewards, expected):
    rig.apply(arms=["a"], reward={"range": [0, 500], "combine": combine})
    decide(rig, "x")
    for reward in rewards:
        rig.reward("x", reward)
        rig.run(1)
    rig.finish()
    assert results(rig) == {"x": ("rewarded", expected)}
    assert rig.ledger().clipped == (not 0 <= expected <= 500)


def test_a_repeated_reward_id_counts_once(rig):
    rig.apply(arms=["a"], reward={"range": [0, 500], "combine": "sum"})
    decide(rig, "x")
    for reward_id in (9, "9", "other"):
        rig.reward("x", 10, reward_id=reward_id)
    rig.finish()
    assert results(rig) == {"x": ("rewarded", 20)}
    assert rig.counts["duplicates", ("rewards",)] == 1


def test_a_reward_outside_0_and_1_needs_a_declared_range(rig):
    decide(rig, "x")
    rig.reward("x", 84.5)
    rig.finish()
    assert reasons(rig) == ["out_of_range"]
    assert "reward.range" in rig.dead_letters[0]["detail"]
    assert results(rig) == {"x": ("defaulted", 0)}


@pytest.mark.parametrize(
    ("needs_shown", "events", "expected"),
    [
        (False, [{"shown": False}], ("not_shown", None)),
        (False, [{"shown": False}, {"reward": 1}], ("not_shown", 1)),
        (False, [{"shown": False}, {"shown": True}], ("defaulted", 0)),
        (True, [], ("not_shown", None)),
        (True, [{"shown": True}], ("defaulted", 0)),
        (True, [{"reward": 1}], ("rewarded", 1)),
    ],
)
def test_the_last_shown_wins_and_a_reward_does_not_overrule_it(rig, needs_shown, events, expected):
    rig.apply(arms=["a"], reward={"needs_shown": needs_shown})
    decide(rig, "x")
    for event in events:
        rig.reward("x", **{"reward": None} | event)
    rig.finish()
    assert results(rig) == {"x": expected}


def test_on_reward_writes_the_outcome_at_once(rig):
    rig.apply(arms=["a"], reward={"learn": "on_reward", "default": None})
    decide(rig, "x", "y")
    rig.reward("x", 0.5)
    rig.run()
    assert results(rig) == {"x": ("rewarded", 0.5)}
    rig.reward("x", 1)
    rig.finish()
    assert [it["reward"] for it in rig.outcomes] == [0.5, None]


@pytest.mark.parametrize("same_batch", [True, False])
def test_the_same_context_twice_gets_the_same_arm_and_one_outcome(rig, same_batch):
    rig.apply(arms=list(range(100)))
    rig.context("x", meta=1)
    if not same_batch:
        rig.run()
        rig.restore(slot_of(b"x", rig.count))
    rig.context("x", meta=2)
    rig.finish()
    first, second = rig.decisions
    assert second == first | {"repeat": True}
    assert len(rig.outcomes) == 1


def test_the_same_id_in_two_experiments_is_two_decisions(rig):
    rig.apply("f", arms=["c"])
    for name, reward in (("e", 0.25), ("f", 0.75)):
        rig.context("x", name)
        rig.reward("x", reward, name)
    rig.finish()
    assert {it["experiment"]: it["reward"] for it in rig.outcomes} == {"e": 0.25, "f": 0.75}


def test_a_pending_decision_keeps_its_terms_when_the_experiment_is_deleted(rig):
    decide(rig, "x")
    rig.delete()
    rig.reward("x")
    rig.run(11_000)
    assert results(rig) == {"x": ("rewarded", 1)}


def test_nothing_but_the_position_is_stored_once_all_windows_have_closed(rig):
    decide(rig, *range(50))
    for id in range(60):
        rig.reward(id)
    rig.finish()
    assert [list(rig.stored("state", slot)) for slot in range(3)] == [[b"position"]] * 3
