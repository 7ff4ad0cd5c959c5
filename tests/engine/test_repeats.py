"""An id that is asked for again while its window is open."""

import pytest

from armstream.engine.budget import Budget, OverBudget
from testkit.engine import Rig


def fall_back(rig):
    rig.reward(1, None, shown=False, fallback=True)


@pytest.mark.parametrize(
    ("story", "status"),
    [
        ("ask fallback", "not_shown"),
        ("fallback ask", "not_shown"),
        ("ask fallback reward", "not_shown"),
        ("ask fallback ask fallback", "not_shown"),
        ("ask reward ask fallback", "rewarded"),
        ("ask reward fallback", "rewarded"),
        ("ask ask fallback reward", "rewarded"),
        ("ask fallback ask reward", "rewarded"),
        ("ask ask fallback", "defaulted"),
    ],
)
def test_a_fallback_voids_a_decision_only_if_every_request_fell_back(rig, story, status):
    rig.apply(arms=["a", "b"])
    events = {"ask": lambda: rig.context(1), "reward": lambda: rig.reward(1)}
    for event in story.split():
        events.get(event, lambda: fall_back(rig))()
        rig.run(10)
        for slot in rig.slots:
            rig.restore(slot)
    rig.finish()
    assert [it["status"] for it in rig.outcomes] == [status]


@pytest.mark.parametrize("lock", [None, "1h"])
@pytest.mark.parametrize("learn", ["at_close", "early"])
def test_a_pause_reaches_open_ids_and_those_served_two_arms_teach_nothing(rig, lock, learn):
    settings = {"arms": ["a", "b"], "lock": lock, "reward": {"learn": learn}}
    for paused in (False, True):
        rig.apply(**settings, paused=paused)
        for id in range(40):
            rig.context(id, unit=f"u{id}")
            rig.reward(id, 1, reward_id="once")
        rig.run()
    rig.finish()
    repeats = [it for it in rig.decisions if "repeat" in it]
    assert [(it["arm"], it["reason"], it["probability"]) for it in repeats] == [
        ("a", "paused", 1)
    ] * 40
    assert {(it["arm"], "mixed" in it) for it in rig.outcomes} == {("a", False), ("b", True)}
    a, b = rig.ledger().arm("a"), rig.ledger().arm("b")
    assert (a.count, b.count, a.outcomes + b.outcomes) == (a.outcomes, 0, 40)


def test_a_pause_gives_a_repeat_the_baseline_action(rig):
    for paused in (False, True):
        rig.apply(actions={"x": {"min": 0, "max": 1}}, baseline={"x": 0.5}, paused=paused)
        rig.context(1)
        rig.run()
    assert rig.decisions[1]["action"] == {"x": 0.5} != rig.decisions[0]["action"]


def test_small_repeats_of_a_large_decision_do_not_make_a_huge_step(rig):
    rig.apply(arms=["a"])
    rig.context(1, meta="x" * 200_000)
    rig.run()
    rig.budget = Budget(size=1_000_000)
    for _ in range(100):
        rig.context(1)
    with pytest.raises(OverBudget):
        rig.run()


def test_a_repeat_moves_no_lock():
    rig = Rig(1)
    rig.apply(arms=["a", "b"], lock="1h")
    for id, arms in ((1, ["a"]), (1, ["b"]), (2, None)):
        rig.context(id, unit="u", arms=arms)
        rig.run()
    assert [it["arm"] for it in rig.decisions] == ["a", "a", "a"]
