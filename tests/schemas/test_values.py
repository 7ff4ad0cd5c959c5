"""An arm's value in a file, in `apply` and in `export`."""

import datetime

import msgspec
import pytest

from armstream.admin.changes import plan_change
from armstream.admin.export import as_yaml, definition_of
from armstream.formats.experiments import read_stored, write_stored
from armstream_schemas import ArmstreamError, load_experiments, parse_experiment


def load(tmp_path, text):
    (path := tmp_path / "experiments.yaml").write_text(text, encoding="utf-8")
    return load_experiments(path)["e"]


def with_value(value):
    return parse_experiment("e", {"arms": [{"name": "a", "value": value}]})


@pytest.mark.parametrize(
    ("typed", "json"),
    [
        ("true", "true"),
        ("null", "null"),
        ("0", "0"),
        ("14.90", "14.9"),
        ("5.0", "5.0"),
        ("1e30", "1e30"),
        ("'5'", '"5"'),
        ("no", '"no"'),
        ("2027-01-02", '"2027-01-02"'),
        ("''", '""'),
        ("[]", "[]"),
        ('"\\ud83d\\ude00\\n"', '"😀\\n"'),
        ("{z: false, 1: ['null', ~], value: 2}", '{"z":false,"1":["null",null],"value":2}'),
    ],
)
def test_a_value_has_yamls_types_and_is_stored_and_exported_unchanged(tmp_path, typed, json):
    experiment = load(
        tmp_path, f"experiments: {{e: {{arms: [no, {{name: 1.10, value: {typed}}}]}}}}"
    )
    stored = read_stored("e", *write_stored(experiment, experiment.given_keys))
    exported = load(tmp_path, as_yaml({"experiments": {"e": definition_of(stored)}}))
    for each in (experiment, stored, exported):
        assert each.arm_names == ["no", "1.10"]
        assert {arm: bytes(value).decode() for arm, value in each.values.items()} == {"1.10": json}
    assert plan_change("e", stored, exported, reset=False, new_epoch=2).action == "unchanged"


def test_aliases_share_values_and_a_feature_called_value_stays_text(tmp_path):
    text = """
experiments:
  e:
    features: {name: [a], value: [1.10]}
    arms:
      - &first {name: &price 14.90, value: *price}
      - {<<: *first, name: second}
"""
    experiment = load(tmp_path, text)
    assert msgspec.json.encode(experiment.values) == b'{"14.90":14.9,"second":14.9}'
    assert experiment.features["value"] == ["1.10"]


@pytest.mark.parametrize(("before", "after"), [(1, True), (5, "5"), (0, None), ([0], [False])])
def test_another_value_is_a_change_that_restarts_nothing(before, after):
    change = plan_change("e", with_value(before), with_value(after), reset=False, new_epoch=2)
    assert (change.action, change.restarts) == ("update", [])
    assert repr(change.experiment.arms[0].value) == repr(after)


def _multiplied(levels):
    return [_multiplied(levels - 1)] * 50 if levels else 0


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (float("nan"), "no number nan"),
        ({1: 2}, "keys of an object must be text"),
        (datetime.date(2027, 1, 2), "JSON has no date"),
        ("é" * 40_000, "larger than 65,536 bytes"),
        (_multiplied(15), "larger than 65,536 bytes"),
        (msgspec.json.decode("[" * 23 + "]" * 23), "more than 20 levels"),
    ],
    ids=range(6),
)
def test_what_is_no_json_or_too_large_is_refused(value, problem):
    with pytest.raises(ArmstreamError, match=rf"arms\[0\]\.value: .*{problem}"):
        with_value(value)


def test_a_ranking_whose_values_would_not_fit_a_record_is_refused():
    arms = [{"name": name, "value": "x" * 60_000} for name in "abcdef"]
    assert parse_experiment("e", {"arms": arms, "positions": 4}).values
    with pytest.raises(ArmstreamError, match="the values of one ranking"):
        parse_experiment("e", {"arms": arms, "positions": 5})


def test_neither_a_value_nor_a_rollout_is_stored_unless_it_is_used():
    experiment = parse_experiment("e", {"arms": [{"name": "a"}], "rollout": 1})
    record, _ = write_stored(experiment, experiment.given_keys)
    assert b"value" not in record
    assert b"rollout" not in record
