"""Rewards that name a unit, and windows that wait for a source."""

from unittest.mock import patch

import pytest

from armstream.formats.state import StoredReward
from armstream_schemas import slot_of
from testkit.engine import START, Rig


def apply(rig, rule="last", name="e", epoch=1, **reward):
    settings = {"window": "1m", "grace": "5s", "combine": "sum", "range": [-99, 99]}
    rig.apply(name, epoch, arms=["a", "b"], reward=settings | {"by_unit": rule} | reward)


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


@pytest.mark.parametrize("by_unit", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_an_orders_refund_and_return_count_under_its_id_and_their_copies_do_not(
    rig, by_unit, order
):
    settings = {"window": "1m", "combine": "sum", "range": [-99, 99], "by_unit": "last"}
    rig.apply(arms=["a", "b"], epoch=2, reward=settings, metrics={"returns": {}})
    decide_at(rig, 0)
    send, subject = (rig.reward_unit, "ann") if by_unit else (rig.reward, 0)
    for reward, metrics in [(80, None), (-30, None), (None, {"returns": 1})][::order] * 2:
        send(subject, reward, metrics=metrics, reward_id="order")
        rig.run(2_000)
        for slot in rig.slots:
            rig.restore(slot)
    assert rewarded(rig) == {"0": 50}
    assert rig.outcomes[0]["metrics"] == {"returns": 1}
    assert rig.counts["duplicates", ("rewards",)] == 3


def test_a_refund_that_an_earlier_release_counted_is_not_counted_again(rig):
    apply(rig)
    decide_at(rig, 0)
    # Those releases stored the unit and the id alone.
    with patch.object(StoredReward, "kinds", lambda _: {""}):
        rig.reward_unit("ann", -3, reward_id="refund")
        rig.run(10_000)
    decide_at(rig, 1)
    rig.reward_unit("ann", -3, reward_id="refund")
    assert rewarded(rig) == {"0": -3}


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


@pytest.mark.parametrize(
    ("before", "after", "later", "credited"),
    [
        ("last", "first", (), "1"),
        ("first", "last", (), "0"),
        ("last", "first", (2, 3), "2"),
        ("first", "last", (2, 3), "3"),
        ("first", None, (2, 3), "0"),
    ],
)
def test_a_change_of_rule_leaves_pending_decisions_theirs(rig, before, after, later, credited):
    apply(rig, before)
    decide_at(rig, 0, 1)
    apply(rig, after)
    decide_at(rig, *later)
    rig.reward_unit("ann", 7)
    assert rewarded(rig) == {credited: 7}


@pytest.mark.parametrize("change", [{"by_unit": None}, {"range": None}])
def test_a_reward_is_judged_by_its_decisions_terms_though_it_is_read_first(rig, change):
    apply(rig)
    for number in range(9):
        rig.context(number, unit=number)
    for slot in range(rig.count):
        rig.step(slot, topics=("contexts",))
    apply(rig, **change)
    for number in range(10):
        rig.reward_unit(number, 7, partition=slot_of(str(number).encode(), rig.count))
    for slot in range(rig.count):
        rig.step(slot, topics=("rewards",))
    assert rewarded(rig) == dict.fromkeys(map(str, range(9)), 7)
    assert len(rig.dead_letters) == 1


@pytest.mark.parametrize(("later", "credited"), [((), "0"), ((2, 3), "2")])
def test_after_a_reset_a_returning_units_first_decision_is_the_new_epochs(rig, later, credited):
    apply(rig, "first")
    decide_at(rig, 0, 1)
    apply(rig, "first", epoch=2)
    decide_at(rig, *later)
    rig.reward_unit("ann", 7)
    assert rewarded(rig) == {credited: 7}


@pytest.mark.parametrize(
    ("rule", "credited"), [("last", {"0": 1, "1": 2, "2": 4}), ("first", {"0": 3, "2": 4})]
)
def test_rankings_that_did_not_show_the_rewards_arm_are_passed_over(rig, rule, credited):
    reward = {"by_unit": rule, "combine": "sum", "range": [0, 9]}
    rig.apply(epoch=2, arms="any", positions=3, reward=reward)
    for page, arms in enumerate(["ab", "bcd", "ebf"]):
        rig.context(page, unit="ann", arms=list(arms))
        rig.run(10)
    rig.reward(2, None, arm="b", shown=False)
    for arm, value in {"a": 1, "b": 2, "e": 4, "z": 8}.items():
        rig.reward_unit("ann", value, arm=arm)
    rig.run()
    for slot in range(rig.count):
        rig.restore(slot)
    assert rewarded(rig) == credited
    assert rig.ledger().fates == {"": {"credited": 3, "without_decision": 1}}


@pytest.mark.parametrize("grace", ["0s", "5s"])
@pytest.mark.parametrize(
    ("rule", "second", "written", "credited"),
    [
        ("last", 2_000, 2_500, "2200"),
        ("last", 2_000, 3_500, "2900"),
        ("last", 2_000, 2_000, "2900"),
        ("last", 2_001, 3_500, "100"),
        ("first", 0, 150, "100"),
        ("first", 60_000, 60_900, "100"),
        ("first", 61_000, 61_100, "2200"),
    ],
)
def test_a_time_in_whole_seconds_covers_its_second(rig, grace, rule, second, written, credited):
    """It cannot have been later than its record was written, unless that has the same time."""
    apply(rig, rule, grace=grace)
    for ms in sorted({100, 2_200, 2_900, 3_000, second + 50, second + 150}):
        rig.now = START + ms
        if ms == second + 50:
            rig.reward_unit("ann", 7, time=START + second, timestamp=START + written)
        elif ms % 100 == 0:
            rig.context(ms, unit="ann")
        rig.run()
    assert rewarded(rig) == {credited: 7}


@pytest.mark.parametrize(("second", "counts"), [(0, True), (60, True), (61, False)])
def test_by_id_too_a_whole_second_counts_if_part_of_it_is_in_the_window(rig, second, counts):
    apply(rig)
    rig.now += 400
    rig.context(1)
    rig.run()
    rig.now = START + 1000 * second + 900
    rig.reward(1, 7, time=START + 1000 * second)
    assert rewarded(rig) == ({"1": 7} if counts else {})
