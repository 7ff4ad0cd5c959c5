"""Times and truths that cannot be right."""

import pytest

from testkit.engine import START

HOUR, DAY = 3_600_000, 86_400_000


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"time": START - 30 * DAY}, "minutes before its context was sent"),
        ({"time": START - HOUR}, "minutes before its context was sent"),
        ({"timestamp": START - 30 * DAY}, "minutes before its context was sent"),
        ({"time": START // 1000}, "not seconds"),
        ({"time": START / 1000 + 0.5}, "not seconds"),
        ({"time": -5}, "before 1973"),
    ],
)
@pytest.mark.parametrize("reward_first", [False, True])
def test_a_reward_from_before_its_context_is_a_dead_letter(rig, fields, cause, reward_first):
    rig.apply(arms=["a"])
    rig.reward(1, 1, **fields)
    if reward_first:
        rig.run()
    rig.context(1)
    rig.finish()
    [letter] = rig.dead_letters
    assert (letter["reason"], rig.outcomes[0]["status"]) == ("out_of_range", "defaulted")
    assert cause in letter["detail"]


@pytest.mark.parametrize("lock", [None, "1h"])
def test_clock_skew_and_a_backlog_are_allowed_for_context_by_context(rig, lock):
    rig.apply(arms=["a"], lock=lock)
    for id in range(30):
        rig.context(id, unit="u", timestamp=START - 2 * DAY * (id % 3 == 0))
        rig.reward(id, 1, time=START - (300_000 if id % 3 == 1 else 2 * DAY))
    rig.finish()
    assert {(int(it["id"]) % 3, it["reward"]) for it in rig.outcomes} == {(0, 1), (1, 1), (2, 0)}


def test_a_timestamp_of_minus_one_is_no_time_at_all(rig):
    rig.apply(arms=["a"], max_age="1m", reward={"window": "10s"})
    rig.context(1, timestamp=-1)
    rig.run()
    rig.reward(1, 1, timestamp=-1)
    rig.run(HOUR)
    assert ([it["status"] for it in rig.outcomes], rig.dead_letters) == (["rewarded"], [])


def test_one_truth_adds_no_more_regret_than_the_range_allows(rig):
    rig.apply(arms=["a"], reward={"range": [0, 10]})
    rig.context(1)
    rig.reward(1, 1, truth={"mean": -1e15, "best_mean": 1e15, "best_reward": -1e15})
    rig.finish()
    assert (rig.ledger().pseudo_regret, rig.ledger().raw_regret) == (10, -10)


def test_nan_is_named_in_the_dead_letter(rig):
    rig.apply(arms=["a"])
    rig.context(1, features={"x": float("nan")})
    rig.run()
    assert "has no NaN" in rig.dead_letters[0]["detail"]
