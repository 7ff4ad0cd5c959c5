"""Events as users really send them."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armstream_schemas import Context, Reward, limits
from testkit.engine import Rig

GOOD = b'{"id": "x", "experiment": "e"}'
REGISTRY = b"\x00\x00\x00\x00\x07"


def with_field(text):
    return GOOD[:-1] + b", " + text.encode() + b"}"


def test_an_integer_id_is_its_decimal_text(rig):
    rig.apply(arms=[1, 2])
    rig.context(42, arms=[2], unit=7)
    rig.reward("42")
    rig.finish()
    (outcome,) = rig.outcomes
    assert [outcome[key] for key in ("id", "arm", "unit", "reward")] == ["42", "2", "7", 1]


@pytest.mark.parametrize(("sent", "read"), [(True, 1), (False, 0), ("0.5", 0.5), (" 1 ", 1)])
def test_a_reward_may_be_a_boolean_or_text(rig, sent, read):
    rig.context("x")
    rig.reward("x", sent)
    rig.finish()
    assert [(it["status"], it["reward"]) for it in rig.outcomes] == [("rewarded", read)]


@pytest.mark.parametrize("text", ["NaN", '"NaN"', "1e999", '"-inf"', "null", '"much"', "[1]"])
def test_a_reward_that_is_no_finite_number_is_a_dead_letter(rig, text):
    rig.context("x")
    rig.send("rewards", with_field(f'"reward": {text}'))
    rig.finish()
    assert [it["reason"] for it in rig.dead_letters] == ["malformed"]
    assert rig.ledger().arm(rig.decisions[0]["arm"]).reward_sum == 0


def test_a_feature_of_the_wrong_type_is_missing_and_counted(rig):
    rig.apply(arms=["a", "b"], features={"age": {"min": 0, "max": 99}})
    for id, age in enumerate([31, "31", None, "old"]):
        rig.context(id, features={"age": age})
    rig.run()
    assert len(rig.decisions) == 4
    assert rig.counts["unreadable_features", ("e",)] == 1


@pytest.mark.parametrize(
    "value",
    [
        with_field('"features": null, "arms": null, "unit": null, "meta": null'),
        with_field('"page": "/home"'),
        REGISTRY + GOOD,
        b'{\r\n  "id": "x",\r\n  "experiment": "e"\r\n}\r\n',
    ],
)
def test_other_spellings_give_the_same_outcome(value):
    def outcomes(value):
        rig = Rig()
        rig.apply(arms=["a"], features={"age": {"min": 0, "max": 99}})
        rig.send("contexts", value)
        rig.finish()
        return rig.outcomes

    assert outcomes(value) == outcomes(GOOD) != []


@pytest.mark.parametrize("topic", ["contexts", "rewards"])
@pytest.mark.parametrize(
    ("value", "reason", "cause"),
    [
        (b"", "malformed", "empty"),
        (None, "malformed", "tombstone"),
        (with_field('"meta": "caf"').replace(b"caf", b"caf\xe9"), "malformed", "not UTF-8"),
        (b"[1, 2]", "malformed", "array"),
        (b"id=x", "malformed", "not JSON"),
        (REGISTRY + b"\x02x\x02e", "malformed", "Avro"),
        (b'{"experiment": "e"}', "malformed", "`id`"),
        (b'{"id": "", "experiment": "e", "reward": 1}', "malformed", "id is empty"),
        (with_field(f'"meta": "{"x" * 900_000}"'), "too_large", "bytes"),
        (with_field(f'"meta": {"[" * 10_000}{"]" * 10_000}'), "too_large", "nested"),
        (with_field('"reward": 1').replace(b'"x"', b'"%s"' % (b"x" * 257)), "too_large", "id"),
    ],
    ids=lambda it: repr(it)[:30],
)
def test_a_bad_record_is_a_dead_letter_and_the_next_is_processed(rig, topic, value, reason, cause):
    bad = rig.send(topic, value, partition=1)
    rig.context("next", partition=1)
    rig.run()
    (letter,) = rig.dead_letters
    assert letter["reason"] == reason
    assert cause in letter["detail"]
    assert (letter["topic"], letter["partition"], letter["offset"]) == (topic, 1, bad.offset)
    # Binary data may hold undeclared features anywhere.
    copied = b"" if cause == "Avro" else (value or b"")[: limits.RECORD_BYTES]
    assert base64.b64decode(letter["payload_base64"]) == copied
    assert [it["id"] for it in rig.decisions] == ["next"]


def test_records_at_the_limits_are_served_and_all_that_they_cause_fits_kafka(rig):
    deep = json.loads("[" * (limits.NESTING - 1) + "]" * (limits.NESTING - 1))
    rig.context("é" * (limits.ID_BYTES // 2), meta=deep, features={"brackets": "[{" * 50})
    for id in range(20):
        rig.context(id, partition=0, meta="x" * (limits.RECORD_BYTES - 100))
    rig.finish()
    assert (len(rig.outcomes), rig.dead_letters) == (21, [])


def test_rewards_past_the_limit_for_one_decision_are_refused(rig):
    rig.apply(arms=["a"], reward={"combine": "sum"})
    rig.context("x")
    for _ in range(limits.REWARDS_PER_DECISION + 1):
        rig.reward("x")
    rig.finish()
    assert rig.outcomes[0]["reward"] == limits.REWARDS_PER_DECISION
    assert [it["reason"] for it in rig.dead_letters] == ["too_large"]


def test_an_unknown_experiment_gets_a_suggestion(rig):
    rig.apply("headline", arms=["a"])
    rig.context("x", "headlin")
    rig.run()
    (letter,) = rig.dead_letters
    assert letter["detail"] == "no experiment 'headlin'; did you mean 'headline'?"
    assert (letter["id"], letter["experiment"]) == ("x", "headlin")


def test_a_flood_of_unknown_names_leaves_no_series_and_no_state(rig):
    for number in range(5_000):
        rig.context("x", f"name-{number}")
        rig.reward("x", 1, f"other-{number}")
    rig.run()
    assert rig.counts == {("dead_letters", ("unknown_experiment",)): 10_000}
    assert all(rig.stored("state", slot).keys() <= {b"position"} for slot in range(3))
    assert not any(rig.logs["updates", slot] for slot in range(3))


def test_names_come_back_as_typed(rig):
    names = ["no", "14.90", 'café "au lait"', "🎄\n"]
    rig.apply("é/0", arms=names)
    for name in names:
        rig.context(name, "é/0", arms=[name])
    rig.finish()
    assert {it["id"]: it["arm"] for it in rig.outcomes} == {name: name for name in names}
    assert rig.ledger("é/0").arms.keys() == set(names)


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**400), 10**400),
    st.floats(),
    st.text(st.characters(), max_size=5),
    st.sampled_from(["a", "e", "x", "0.5", "nan", "1e400", "\ud800", 0.5, 1, 2**63, 1e308]),
)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["age", "city", "kind", "mean", "best_mean"]), inner)
    ),
    max_leaves=4,
)
fields = sorted({*Context.__struct_fields__, *Reward.__struct_fields__})
events = st.dictionaries(st.sampled_from(fields), values, max_size=3).map(
    lambda it: json.dumps({"id": "x", "experiment": "e", "reward": 1} | it).encode()
)
damaged = st.builds(
    lambda event, at, junk: event[:at] + junk + event[at + 1 :],
    events,
    st.integers(0, 80),
    st.binary(max_size=2),
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(events | damaged | st.binary(max_size=12), min_size=1, max_size=6))
def test_any_bytes_get_one_answer_and_leave_the_model_sound(records):
    rig = Rig(1)
    features = {"age": {"min": 0, "max": 99}, "city": {"buckets": 4}, "kind": ["a", "b"]}
    rig.apply(arms=["a", "b"], policy="linucb", features=features, holdout=0.1)
    for value in records:
        rig.send("contexts", value)
        rig.send("rewards", value)
    rig.finish()
    refused = [it for it in rig.dead_letters if it["topic"] == "contexts"]
    assert len(rig.decisions) + len(refused) == len(records)
    assert len(rig.outcomes) == sum("repeat" not in it for it in rig.decisions)
    rig.context("last", features={"age": 5})
    rig.run()
    assert 0 < rig.decisions[-1]["probability"] <= 1
