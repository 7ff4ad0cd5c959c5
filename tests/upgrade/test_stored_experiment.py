"""A stored experiment means the same to every release."""

import json
from pathlib import Path

import msgspec
import pytest

from armstream.formats.experiments import lineage_of, read_stored, write_stored, write_tuning
from armstream_schemas import ArmstreamError, Experiment, load_experiments, parse_experiment
from tests.upgrade.mid_flight import EXPERIMENTS, GOLDEN, load

EXAMPLES = Path(__file__).parents[2] / "examples" / "experiments.yaml"
# As other programs write them, with the lineage that 0.1.0 gave each.
SHORT_RECORDS = [
    ({"arms": ["a", "b"]}, "0-e58ae498"),
    ({"arms": ["a", "b"], "policy": "Epsilon-Greedy"}, "0-d5d9083d"),
    ({"arms": ["a", "b"], "policy": {"name": "epsilon-greedy", "k": 3}}, "0-781f67d2"),
    ({"arms": ["a", "b"], "policy": "linucb", "reward": {"range": [0, 5]}}, "0-cfc4f30d"),
    ({"arms": ["a", "b"], "features": {"d": ["p", 1]}}, "0-43f96af4"),
    (
        {
            "arms": ["a", "b"],
            "policy": {"name": "ucb-tree", "leaves": None},
            "features": {"h": {"buckets": 8}},
        },
        "0-b872a4d6",
    ),
    ({"actions": {"p": {"min": 0, "max": 2}}, "baseline": {"p": 1}}, "0-ac9a28cd"),
]


@pytest.fixture
def later_release(set_options):
    set_options("thompson", added=1.0)
    set_options("epsilon-greedy", k=7.0, added=1.0)
    set_options("linucb", exploration=7.0, added=1.0)
    set_options("kernel-ucb", exploration=7.0, added=1.0)
    set_options("ucb-tree", max_leaves=7, added=1.0)


@pytest.mark.parametrize(("record", "lineage"), SHORT_RECORDS)
def test_a_record_that_leaves_options_out_keeps_its_lineage(later_release, record, lineage):
    experiment = read_stored("e", json.dumps(record).encode())
    assert lineage_of(experiment) == lineage
    assert read_stored("e", write_stored(experiment)) == experiment


def test_a_users_policy_can_gain_an_option_and_change_a_default(own_policy, set_options):
    experiment = parse_experiment("e", {"arms": ["a"], "policy": "own"})
    record = write_stored(experiment)
    set_options("own", sharpness=7.0, added=1.0)
    assert read_stored("e", record) == experiment


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_that_uses_nothing_new_is_written_as_the_first_release_did(name, set_options):
    first = load(GOLDEN / "0.1.0.json.gz")["experiments"][name]
    set_options(first["policy"]["name"], added=1.0)
    experiment = parse_experiment(name, EXPERIMENTS[name] | {"epoch": 1})
    assert json.loads(write_stored(experiment)) == first


def test_a_later_key_or_option_is_written_only_where_it_is_used(set_options):
    class Later(Experiment):
        added: list[int] = msgspec.field(default_factory=list)

    set_options("thompson", added=1.0)
    plain = parse_experiment("e", {"arms": ["a"]})
    assert write_stored(Later(**msgspec.structs.asdict(plain))) == write_stored(plain)
    using = parse_experiment("e", {"arms": ["a"], "policy": {"name": "thompson", "added": 2}})
    record = json.loads(write_stored(Later(**msgspec.structs.asdict(using), added=[3])))
    assert (record["added"], record["policy"]["added"]) == ([3], 2)


def test_every_example_is_read_back_as_it_was_written():
    for name, experiment in load_experiments(EXAMPLES).items():
        assert read_stored(name, write_stored(experiment), write_tuning(experiment)) == experiment


@pytest.mark.parametrize(
    "value", [b"", b"\xff", b"[]", b'{"reward": 1}', b"[" * 100_000], ids=range(5)
)
def test_junk_is_refused_by_name(value):
    with pytest.raises(ArmstreamError, match=r"experiments\.e"):
        read_stored("e", value)
