"""A stored experiment means the same to every release."""

import json
from pathlib import Path

import msgspec
import pytest

from armstream.decide.catalog import Catalog
from armstream.formats.experiments import GIVEN_HEADER, lineage_of, read_stored, write_stored
from armstream_schemas import ArmstreamError, load_experiments, parse_experiment
from tests.upgrade.mid_flight import GOLDEN, load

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


def written(experiment):
    return write_stored(experiment, experiment.given_keys)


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
    assert read_stored("e", *written(experiment)) == experiment


def test_a_users_policy_can_gain_an_option_and_change_a_default(own_policy, set_options):
    experiment = parse_experiment("e", {"arms": ["a"], "policy": "own"})
    record = written(experiment)
    set_options("own", sharpness=7.0, added=1.0)
    assert read_stored("e", *record) == experiment


@pytest.mark.parametrize(
    ("settings", "given", "kept"),
    [
        ({}, None, "declared"),
        ({}, b"arms", "declared"),
        ({}, b"arms keep_features", "all"),
        ({}, b"actions arms epoch keep_features paused", "declared"),
        ({"keep_features": "declared"}, b"arms keep_features", "declared"),
        ({"keep_features": "all"}, None, "all"),
    ],
    ids=["0.1.0", "0.2.0", "file said all", "an object", "file said declared", "another program"],
)
def test_undeclared_features_are_kept_only_where_the_definition_asked(settings, given, kept):
    record = load(GOLDEN / "0.1.0.json.gz")["experiments"]["linucb"] | settings
    stored = read_stored("e", json.dumps(record).encode(), given and [(GIVEN_HEADER, given)])
    assert stored.keep_features == kept
    assert read_stored("e", *written(stored)).keep_features == kept
    assert parse_experiment("e", {"arms": ["a"]}).keep_features == "declared"


PLAIN = msgspec.to_builtins(parse_experiment("e", {"arms": ["a"]}))


@pytest.mark.parametrize(
    ("record", "headers", "stops"),
    [
        (PLAIN | {"later": 1}, [], True),
        (PLAIN | {"policy": {"name": "not-installed"}}, [], True),
        ({"all": "different"}, [(GIVEN_HEADER, b"arms")], True),
        ({"arms": ["a"], "paused": True, "later": 1}, [], True),
        ({"arms": ["a"], "polcy": "ucb"}, [], False),
        ([], [], False),
    ],
)
def test_a_later_releases_record_stops_its_experiment_and_a_mistake_does_not(
    record, headers, stops
):
    catalog = Catalog()
    catalog.apply(b"e", json.dumps(PLAIN).encode())
    fault = catalog.apply(b"e", json.dumps(record).encode(), headers)
    assert ("e" not in catalog.entries, "a later release" in fault) == (stops, stops)
    assert fault in catalog.unknown("e").detail
    assert catalog.apply(b"e", json.dumps(PLAIN).encode()) is None
    assert (list(catalog.entries), catalog.stopped) == (["e"], set())


def test_every_example_is_read_back_as_it_was_written():
    for name, experiment in load_experiments(EXAMPLES).items():
        assert read_stored(name, *written(experiment)) == experiment


@pytest.mark.parametrize(
    "value", [b"", b"\xff", b"[]", b'{"reward": 1}', b"[" * 100_000], ids=range(5)
)
def test_junk_is_refused_by_name(value):
    with pytest.raises(ArmstreamError, match=r"experiments\.e"):
        read_stored("e", value)
