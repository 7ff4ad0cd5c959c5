import re

import pytest

from armstream_schemas import ArmstreamError, load_experiments, load_sources
from armstream_schemas.source_checks import source_warnings
from armstream_schemas.source_file import parse_source, spell_source

REWARDS = "rewards: {experiments: [e], unit: u, reward: 1}"


def load(tmp_path, text):
    (file := tmp_path / "file.yaml").write_text(f"sources: {{s: {{topic: t, {text}}}}}")
    assert load_experiments(file) == {}
    return load_sources(file)["s"]


def test_a_file_may_hold_only_sources_and_a_reward_may_be_a_constant(tmp_path):
    source = load(tmp_path, f"format: AVRO, {REWARDS}")
    rewards = {"experiments": ["e"], "unit": "u", "reward": 1}
    assert spell_source(source) == {"topic": "t", "format": "avro", "rewards": rewards}
    assert parse_source("s", spell_source(source)) == source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"wher: a, {REWARDS}", "sources.s.wher: unknown key; did you mean 'where'?"),
        (f"time: a, {REWARDS}", "sources.s.time: unknown key; 'time' belongs under rewards"),
        ("rewards: {experiment: e}", "did you mean 'experiments'?"),
        (f"format: xml, {REWARDS}", "sources.s.format: must be json, avro or protobuf"),
        (f"where: a > 10, {REWARDS}", "sources.s.where: 'a > 10' is not JMESPath: write"),
        (f"where: lenght(a), {REWARDS}", "no function 'lenght'; did you mean 'length'?"),
        (f"where: contains(a), {REWARDS}", "contains() takes 2 argument(s), not 1"),
        ("contexts: {experiment: e, id: i, features: {x: a.}}", "contexts.features.x: 'a.' is"),
        ("rewards: {experiments: [e], reward: r}", "sources.s.rewards: give either id or unit"),
        ("rewards: {experiments: [e], id: i}", "sources.s.rewards: needs the key 'reward'"),
        (f"where: , {REWARDS}", "sources.s.where: is empty"),
        (f"where: '', {REWARDS}", "sources.s.where: is empty"),
        ("rewards: {experiments: [e], id: i, reward: 1, time: }", "s.rewards.time: is empty"),
        ("where: a", "give either rewards or contexts"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(ArmstreamError, match=re.escape(message)):
        load(tmp_path, text)


@pytest.mark.parametrize(
    "where",
    [
        "\"order-id\" == 'x'",
        '"a-b" == c.d',
        'a == @."b-c"',
        "a != null",
        "a.true",
        '`1` < "a"',
    ],
)
def test_a_field_that_is_plainly_one_is_not_warned_of(where):
    assert warnings_of(where) == []


@pytest.mark.parametrize(
    ("refunds", "is_warned"),
    [
        ({"reward_id": "order_id"}, True),
        ({"reward_id": "to_string(order.id)"}, True),
        ({"reward_id": "join('-', ['refund', order_id])"}, False),
        ({"reward_id": "order_id", "experiments": ["other"]}, False),
        ({}, False),
    ],
)
def test_two_sources_whose_reward_ids_may_be_the_same_are_warned_of(refunds, is_warned):
    rewards = {"experiments": ["e"], "unit": "u", "reward": 1}
    sources = {
        name: parse_source(name, {"topic": name, "rewards": rewards | more})
        for name, more in {"orders": {"reward_id": "order_id"}, "refunds": refunds}.items()
    }
    for name in sources:
        assert ["only the first" in text for text in source_warnings(name, sources)] == [
            True
        ] * is_warned


@pytest.mark.parametrize(
    ("where", "word", "meant"),
    [
        ("test != true", "true", "`true`"),
        ("a && False == b", "False", "`false`"),
        ("status == paid", "paid", "'paid'"),
        ('status == "paid"', '"paid"', "'paid'"),
        ('"paid" == a.b', '"paid"', "'paid'"),
        ('a[?b == "x.y"]', '"x.y"', "'x.y'"),
        ('contains(tags, "vip")', '"vip"', "'vip'"),
        ('contains(["x"], a)', '"x"', "'x'"),
    ],
)
def test_a_value_that_is_read_as_a_field_is_warned_of(where, word, meant):
    [warning] = warnings_of(where)
    assert warning.startswith(f"where: {word} is read as a field")
    assert f"write {meant}," in warning


def warnings_of(where):
    given = {"topic": "t", "where": where, "contexts": {"experiment": "e", "id": "i"}}
    return list(source_warnings("s", {"s": parse_source("s", given)}))
