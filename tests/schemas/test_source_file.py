import re

import pytest

from armstream_schemas import ArmstreamError, load_experiments, load_sources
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
        ("where: a", "give either rewards or contexts"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(ArmstreamError, match=re.escape(message)):
        load(tmp_path, text)
