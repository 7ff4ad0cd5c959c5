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


@pytest.mark.parametrize("partition", range(3))
@pytest.mark.parametrize("unit", "uvwx")
def test_a_repeat_moves_no_lock_in_whichever_partition_it_comes(partition, unit):
    rig = Rig()
    rig.apply(arms=["a", "b"], lock="1h")
    for id, arms in ((1, ["a"]), (1, ["b"]), (2, None)):
        rig.context(id, unit=unit, arms=arms, partition=partition)
        rig.run()
    assert [decision["arm"] for decision in rig.decisions] == ["a", "b", "a"]


def served(event):
    return "".join(place["arm"] for place in event.get("ranking", [event]))


def won_by(arm):
    return {"concluded": {"winner": arm, "time": "2027-01-01"}}


SHAPES = {
    "plain": {"arms": list("abcd")},
    "locked": {"arms": list("abcd"), "lock": "1h"},
    "items": {"arms": list("abcd"), "per_item": True},
    "any": {"arms": "any"},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repeat_never_gets_an_arm_that_it_does_not_offer(shape):
    rig = Rig()
    rig.apply(**SHAPES[shape])
    for offer in (["b"], ["b", "c"], ["c", "d"], [], ["a", "b"]):
        for id in range(6):
            rig.context(id, unit=f"u{id}", item="story", arms=offer)
        rig.run()
    rig.finish()
    for id in map(str, range(6)):
        answers = [(served(got), got["reason"]) for got in rig.decisions if got["id"] == id]
        assert answers == [("b", "policy"), ("b", "policy"), ("c", "substitute"), ("b", "policy")]
    assert [letter["reason"] for letter in rig.dead_letters] == ["no_eligible_arm"] * 6
    assert [(outcome["arm"], outcome["mixed"]) for outcome in rig.outcomes] == [("b", True)] * 6


@pytest.mark.parametrize("arms", [["a"], ["a", {"name": "b", "until": "2020-01-01"}]])
def test_a_repeat_does_not_get_an_arm_that_has_left_the_experiment(rig, arms):
    rig.context(1, arms=["b"])
    rig.run()
    rig.apply(arms=arms)
    rig.context(1)
    rig.run()
    assert [decision["arm"] for decision in rig.decisions] == ["b", "a"]


def test_a_repeated_ranking_keeps_what_is_still_on_offer_in_its_order(rig):
    rig.apply(epoch=2, arms="any", positions=3)
    rig.context(1, arms=list("abc"))
    rig.run()
    top, middle, last = served(rig.decisions[0])
    for offer in (None, ["x", last, "y", top], [last, "x", middle, top]):
        rig.context(1, arms=offer)
        rig.run()
    first, unsaid, changed, widened = rig.decisions
    assert unsaid == widened == first | {"repeat": True}
    assert changed["ranking"] == [{"arm": arm, "probability": 1} for arm in (top, last, "x")]


def test_a_repeat_does_not_get_an_action_outside_todays_range(rig):
    for epoch, low in ((2, 0), (3, 5)):
        rig.apply(epoch=epoch, actions={"x": {"min": low, "max": low + 1}}, baseline={"x": low})
        rig.context(1)
        rig.run()
    assert rig.decisions[1]["action"] == {"x": 5}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_conclusion_a_corrected_winner_and_a_pause_each_reach_a_repeat(shape):
    rig = Rig()
    for change in (won_by("b"), won_by("c"), won_by("c") | {"paused": True}):
        rig.apply(**SHAPES[shape], **change)
        rig.context(1, unit="u", item="story", arms=list("abc"))
        rig.run()
    rig.finish()
    answers = [(decision["arm"], decision["reason"]) for decision in rig.decisions]
    assert answers == [("b", "concluded"), ("c", "concluded"), ("a", "paused")]
    assert [(outcome["reason"], outcome["mixed"]) for outcome in rig.outcomes] == [
        ("concluded", True)
    ]


def test_a_logged_repeat_is_not_answered_with_an_arm_that_it_did_not_offer(rig):
    for arm in "ab":
        rig.context(1, arms=[arm], decision={"arm": arm, "probability": 1, "time": rig.now})
        rig.run()
    rig.finish()
    assert [decision["arm"] for decision in rig.decisions] == ["a", "b"]
    assert [(outcome["arm"], outcome["mixed"]) for outcome in rig.outcomes] == [("a", True)]


@pytest.mark.parametrize(
    ("arms", "recorded"), [(["a", "b"], [["a", "b"]]), (["a"], [None]), (["b", "c"], [])]
)
def test_a_logged_decision_is_held_to_its_contexts_offer(rig, arms, recorded):
    """The clients of 0.2.0 put the drawn arm alone in `arms`, which is then no offer."""
    rig.apply(arms=["a", "b", "c"])
    rig.context(1, arms=arms, decision={"arm": "a", "probability": 0.5, "time": rig.now})
    rig.finish()
    assert [outcome.get("arms") for outcome in rig.outcomes] == recorded
    assert len(rig.dead_letters) == 1 - len(recorded)
