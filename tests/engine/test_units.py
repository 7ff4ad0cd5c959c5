"""Rewards that name a unit, and windows that wait for a source."""

from unittest.mock import patch

import pytest

from testkit.engine import Rig


def apply(rig, rule="last", name="e", **reward):
    settings = {"window": "1m", "grace": "5s", "combine": "sum", "range": [-99, 99]}
    rig.apply(name, arms=["a", "b"], reward=settings | {"by_unit": rule} | reward)


def decide_at(rig, *seconds, unit="ann"):
    """Decisions whose ids are the seconds after the start at which they are made."""
    start = rig.now
    for second in seconds:
        rig.now = start + 1000 * second
        rig.context(second, unit=unit)
        rig.run()
    return start


def rewarded(rig):
    rig.finish()
    return {it["id"]: it["reward"] for it in rig.outcomes if it["status"] == "rewarded"}


@pytest.mark.parametrize(
    ("rule", "ms", "credited"),
    [
        ("last", 25_000, {"20": 7}),
        ("last", 20_000, {"20": 7}),
        ("last", 19_999, {"10": 7}),
        ("first", 25_000, {"0": 7}),
        ("first", 59_999, {"0": 7}),
        ("first", 60_000, {"10": 7}),
        ("last", -1, {}),
    ],
)
def test_a_reward_goes_to_a_decision_whose_window_covers_its_time(rig, rule, ms, credited):
    apply(rig, rule)
    start = decide_at(rig, 0, 10, 20, 61)
    rig.reward_unit("ann", 7, time=start + ms)
    assert rewarded(rig) == credited
    assert rig.dead_letters == []
    assert rig.ledger().fates == {"": {"credited" if credited else "without_decision": 1}}


def test_a_decision_that_is_read_after_the_reward_still_gets_it(rig):
    apply(rig)
    start = decide_at(rig, 0)
    rig.now += 10_000
    rig.context("local", unit="ann", decision={"time": start + 5_000, "arm": "a", "probability": 1})
    rig.reward_unit("ann", 7)
    for _ in range(10):
        rig.now += 5_000
        rig.tick()
        for slot in range(rig.count):
            rig.step(slot, topics=("rewards", "relay"))
    assert rewarded(rig) == {"local": 7}


def test_a_decision_that_turns_up_after_the_grace_moves_nothing(rig):
    apply(rig)
    start = decide_at(rig, 0)
    rig.now += 10_000
    rig.reward_unit("ann", 7)
    rig.run(5_000)
    rig.context("local", unit="ann", decision={"time": start + 5_000, "arm": "a", "probability": 1})
    assert rewarded(rig) == {"0": 7}


@pytest.mark.parametrize("needs_shown", [False, True])
def test_unshown_decisions_are_passed_over(rig, needs_shown):
    apply(rig, needs_shown=needs_shown)
    decide_at(rig, 0, 10)
    rig.reward(0, None, shown=True)
    if not needs_shown:
        rig.reward(10, None, shown=False, fallback=True)
    rig.reward_unit("ann", 7)
    assert rewarded(rig) == {"0": 7}


def test_a_reward_id_counts_once_though_its_copy_would_reach_a_later_decision(rig):
    apply(rig)
    decide_at(rig, 0)
    rig.reward_unit("ann", 7, reward_id="order")
    rig.run(10_000)
    decide_at(rig, 1)
    for slot in range(rig.count):
        rig.restore(slot)
    rig.reward_unit("ann", 7, reward_id="order")
    rig.reward_unit("ann", -3, reward_id="refund")
    assert rewarded(rig) == {"0": 7, "1": -3}
    assert rig.ledger().fates == {"": {"credited": 2, "duplicate": 1}}


def test_rewards_show_in_the_ledger_long_before_the_window_ends(rig):
    apply(rig, window="3d")
    decide_at(rig, 0)
    rig.reward_unit("ann", 7)
    rig.run(5_000)
    rig.run(1_000)
    assert (rig.outcomes, rig.ledger().fates) == ([], {"": {"credited": 1}})


def test_nothing_is_left_in_state_once_the_windows_have_closed(rig):
    apply(rig)
    for number in range(30):
        rig.context(number, unit=number % 7)
        rig.reward(number, None, shown=True)
        rig.reward_unit(number % 9, reward_id=number)
    rig.run()
    rig.run(6_000)
    assert sum(rewarded(rig).values()) == sum(number % 9 < 7 for number in range(30))
    assert [set(rig.stored("state", slot)) for slot in range(rig.count)] == [{b"position"}] * 3


def test_a_unit_is_refused_where_the_experiment_does_not_take_them(rig):
    rig.apply(arms=["a", "b"])
    rig.reward_unit("ann")
    rig.finish()
    assert "reward.by_unit" in rig.dead_letters[0]["detail"]


def test_a_stuck_source_holds_only_its_own_experiment_which_blocks_no_other():
    rig = Rig(slots=1, max_pending=10)
    for name in ("fed", "other"):
        rig.apply(name, arms=["a", "b"], reward={"window": "1s"})
    with patch.object(rig.catalog, "feeds", {"fed": ("orders",)}):
        for turn in range(4):
            for name in ("fed", "other"):
                for number in range(5):
                    rig.context(f"{turn}-{number}", name)
                    rig.reward(f"{turn}-{number}", experiment=name)
            rig.run()
            rig.run(2_000)
            rig.restore(0)
            rig.run()
        assert {it["experiment"] for it in rig.outcomes} == {"other"}
        assert (len(rig.outcomes), rig.slots[0].shard.room) == (20, 10)
        assert {(it["experiment"], it["reason"]) for it in rig.dead_letters} == {
            ("fed", "overloaded")
        }
    rig.finish()
    assert [it["reward"] for it in rig.outcomes if it["experiment"] == "fed"] == [1] * 10


@pytest.mark.parametrize("change", [{"grace": "30s"}, {"by_unit": None}])
def test_open_windows_keep_the_terms_that_they_were_made_under(rig, change):
    apply(rig)
    decide_at(rig, 0)
    apply(rig, **change)
    rig.run(50_000)
    rig.reward_unit("ann", 7)
    rig.run()
    rig.run(16_000)
    assert rewarded(rig) == {"0": 7}


def test_a_backlog_of_rewards_that_is_larger_than_the_cap_joins_whole():
    rig = Rig(slots=1, max_waiting=100)
    apply(rig)
    for number in range(300):
        rig.context(number, unit=number)
    rig.run()
    for number in range(300):
        rig.reward_unit(number)
    rig.now += 600_000
    for _ in range(15):
        rig.tick()
        rig.step(0, most=20)
    assert (len(rewarded(rig)), rig.dead_letters) == (300, [])


def test_rewards_that_wait_for_a_stuck_source_of_contexts_leave_room_for_others():
    rig = Rig(slots=1, max_waiting=20)
    rig.apply(arms=["a", "b"])
    rig.catalog.context_feeds = {"e": ("carts",)}
    for number in range(15):
        rig.reward(number)
    rig.run()
    rig.run(600_000)
    assert len(rig.slots[0].shard.waiting) == 9
