"""Declaring metrics, and what changing them does to a running experiment."""

import pytest

from armstream.admin.changes import plan_change
from armstream.admin.export import definition_of
from armstream.formats.experiments import lineage_of, read_stored, write_stored
from armstream_schemas import ArmstreamError, parse_experiment

PLAIN = {"arms": ["a", "b"], "holdout": 0.1, "reward": {"range": [-5, 50]}}


def with_metrics(**metrics):
    return parse_experiment("e", PLAIN | {"metrics": metrics})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"metrics": {"cost": {"wieght": 1}}}, "metrics.cost.wieght: unknown key; did you mean"),
        ({"metrics": {"cost": {"better": "less"}}}, "cost.better: must be one of higher, lower"),
        ({"metrics": {"cost": {"combine": "mean"}}}, "cost.combine: must be one of first, last"),
        ({"metrics": {"reward": {}}}, "'reward' is the objective"),
        ({"metrics": {str(number): {} for number in range(33)}}, "at most 32 metrics"),
        ({"metrics": {"x" * 65: {}}}, "1 to 64 characters"),
        ({"metrics": {"cost": {"weight": -1}}, "reward": {}}, "declare reward.range"),
        ({"metrics": {"m": {"weight": 1, "default": 1}}, "reward": {"learn": "early"}}, "early"),
    ],
)
def test_a_mistake_is_named(edit, message):
    with pytest.raises(ArmstreamError, match=message):
        parse_experiment("e", PLAIN | edit)


def test_a_metric_with_no_weight_restarts_nothing():
    old, new = with_metrics(revenue={"weight": 1}), with_metrics(revenue={"weight": 1}, cost={})
    for before, after in [(old, new), (new, old)]:
        change = plan_change("e", before, after, reset=False, new_epoch=5)
        assert (change.action, change.restarts) == ("update", [])
        assert lineage_of(change.experiment) == lineage_of(before)


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 2), (1, 0)])
def test_a_change_of_weights_needs_a_reset(before, after):
    old, new = (with_metrics(revenue={"weight": weight}) for weight in (before, after))
    assert lineage_of(old) != lineage_of(new)
    with pytest.raises(ArmstreamError, match=r"weights .* --reset e"):
        plan_change("e", old, new, reset=False, new_epoch=5)


def test_metrics_are_stored_and_exported_only_where_there_are_any():
    experiment = with_metrics(days={"default": None, "combine": "last"}, cost={})
    assert read_stored("e", *write_stored(experiment, experiment.given_keys)) == experiment
    assert parse_experiment("e", definition_of(experiment)) == experiment
    assert b"metrics" not in write_stored(with_metrics(), frozenset())[0]
