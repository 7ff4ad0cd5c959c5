"""A name is limited in characters and an id in bytes, wherever either appears."""

import pytest

from armstream_schemas import limits
from testkit.engine import Rig

LONGEST_ID = "語" * (limits.ID_BYTES // 3) + "x"


@pytest.mark.parametrize("name", ["語" * 90, "🍙" * limits.NAME_CHARS], ids=["japanese", "longest"])
@pytest.mark.parametrize("subject", ["id", "unit"])
def test_any_legal_arm_can_be_rewarded_in_a_ranking(rig, name, subject):
    rig.apply(name, arms=[name, "b"], positions=2, reward={"by_unit": "last"})
    rig.context(LONGEST_ID, name, unit=LONGEST_ID)
    rig.send("rewards", {subject: LONGEST_ID, "experiment": name, "reward": 1, "arm": name})
    rig.finish()
    assert ([outcome["reward"] for outcome in rig.outcomes], rig.dead_letters) == ([1], [])


def test_a_steps_rewards_fit_kafka_though_every_name_is_at_its_limit():
    rig, name = Rig(slots=1), "🍙" * limits.NAME_CHARS
    rig.apply(arms=[name, "b"], positions=2, reward={"combine": "sum"})
    rig.context(LONGEST_ID)
    for number in range(limits.REWARDS_PER_DECISION):
        rig.reward(LONGEST_ID, arm=name, reward_id=f"{number:0{limits.ID_BYTES}}")
    rig.finish()
    assert [outcome["reward"] for outcome in rig.outcomes] == [limits.REWARDS_PER_DECISION]


@pytest.mark.parametrize(
    ("topic", "fields", "reason", "cause"),
    [
        ("rewards", {"arm": "x" * 201}, "too_large", "arm is longer than 200 characters"),
        ("rewards", {"arm": ["a"]}, "malformed", "$.arm"),
        ("rewards", {"unit": {"name": "ann"}}, "malformed", "$.unit"),
        ("contexts", {"item": LONGEST_ID + "x"}, "too_large", "item is longer than 256 bytes"),
        ("contexts", {"item": ["story"]}, "malformed", "$.item"),
    ],
)
def test_the_dead_letter_names_the_field_that_is_wrong(rig, topic, fields, reason, cause):
    rig.send(topic, {"id": 1, "experiment": "e", "reward": 1} | fields)
    rig.run()
    [letter] = rig.dead_letters
    assert letter["reason"] == reason
    assert cause in letter["detail"]
