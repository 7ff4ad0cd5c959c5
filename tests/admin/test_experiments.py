import json
import time

import pytest

from armstream.admin.experiments import apply_experiments, delete_experiments, read_experiments
from armstream_schemas import ArmstreamError, limits, parse_experiment
from testkit.topics import producer, records

pytestmark = pytest.mark.kafka

AB = {"arms": ["a", "b"]}


def apply(connection, definition, **options):
    [change] = apply_experiments(connection, {"e": definition}, **options)
    return change


def published(connection):
    """The records of experiments, without the writers' tickets."""
    stored = records(connection, connection.topics.experiments)
    return [(it.key, it.value) for it in stored if not (it.key or b"").startswith(b"\xff")]


def write(connection, key, value):
    other_program = producer(connection)
    other_program.produce(connection.topics.experiments, value, key)
    assert other_program.flush(60) == 0


def test_the_epoch_changes_only_on_create_and_reset(connection):
    started = time.time() * 1000 - 1
    created = apply(connection, AB)
    assert (created.action, created.experiment.epoch > started) == ("create", True)
    [(key, value)] = published(connection)
    assert (key, json.loads(value)["policy"]["name"]) == (b"e", "thompson")

    assert apply(connection, AB).action == "unchanged"
    assert len(published(connection)) == 1

    updated = apply(connection, {"arms": ["a", "b", "c"]})
    assert (updated.action, updated.experiment.epoch) == ("update", created.experiment.epoch)
    assert [(it.key, it.after) for it in updated.differences] == [("arms", ["a", "b", "c"])]

    reset = apply(connection, AB, reset=["e"])
    assert reset.experiment.epoch > created.experiment.epoch
    assert read_experiments(connection) == {"e": reset.experiment}


def test_an_epoch_from_a_fast_clock_is_still_passed_even_after_a_delete(connection):
    write(connection, b"e", json.dumps({**AB, "epoch": 2**50}).encode())
    assert apply(connection, AB, reset=["e"]).experiment.epoch == 2**50 + 1
    delete_experiments(connection, ["e"])
    assert published(connection)[-1] == (b"e", None)
    assert read_experiments(connection) == {}
    assert apply(connection, AB).experiment.epoch == 2**50 + 2


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"policy": "ucb"}, "policy"),
        ({"reward": {"range": [0, 5]}}, "reward.range"),
        ({"features": {"x": {"min": 0, "max": 1}}}, "features"),
    ],
)
def test_a_change_that_voids_the_model_needs_a_reset_and_holds_back_the_rest(
    connection, change, part
):
    apply(connection, AB)
    with pytest.raises(ArmstreamError, match=f"{part} .*--reset e"):
        apply_experiments(connection, {"first": AB, "e": AB | change})
    assert len(published(connection)) == 1


def test_reordered_features_keep_the_order_of_the_models_columns(connection):
    x, y = {"x": {"min": 0, "max": 1}}, {"y": ["p", "q"]}
    apply(connection, AB | {"features": x | y})
    apply(connection, AB | {"features": y | x, "paused": True})
    stored = read_experiments(connection)["e"]
    assert (stored.paused, list(stored.features)) == (True, ["x", "y"])


def test_a_dry_run_publishes_nothing_and_apply_deletes_nothing(connection):
    assert apply(connection, AB, dry_run=True).action == "create"
    assert published(connection) == []
    apply(connection, AB)
    apply_experiments(connection, {"other": AB})
    assert set(read_experiments(connection)) == {"e", "other"}


def test_an_unedited_definition_keeps_its_defaults_through_an_upgrade(connection, monkeypatch):
    apply(connection, AB)

    def next_release(name, given):
        parsed = parse_experiment(name, {"min_exploration": 0.5} | given)
        parsed.given_keys = frozenset(given)
        return parsed

    monkeypatch.setattr("armstream.admin.experiments.parse_experiment", next_release)
    assert apply(connection, AB).action == "unchanged"
    edited = apply(connection, AB | {"paused": True})
    assert [it.key for it in edited.differences] == ["paused"]
    assert apply(connection, AB, reset=["e"]).experiment.min_exploration == 0.5


def test_a_setting_that_is_taken_out_goes_back_to_its_default(connection):
    apply(connection, AB | {"paused": True, "baseline": "a"})
    change = apply(connection, {"arms": ["b", "a"]})
    assert (change.experiment.paused, change.experiment.baseline) == (False, "b")


def test_a_default_that_was_once_spelt_out_is_a_default_again_when_taken_out(connection):
    apply(connection, AB | {"baseline": "a"})
    assert apply(connection, AB).action == "unchanged"
    assert apply(connection, {"arms": ["new", "a", "b"]}).experiment.baseline == "a"


def test_an_experiment_of_a_later_release_is_replaced_only_by_a_reset(connection):
    created = apply(connection, AB)
    [(_, value)] = published(connection)
    write(connection, b"e", json.dumps(json.loads(value) | {"later": 1}).encode())
    assert read_experiments(connection) == {}
    with pytest.raises(ArmstreamError, match=r"later: unknown key.*a later release.*--reset e"):
        apply(connection, AB)
    assert apply(connection, AB, reset=["e"]).experiment.epoch > created.experiment.epoch


def test_junk_from_another_program_does_not_cost_the_model(connection):
    created = apply(connection, AB)
    for key, value in [(b"e", b"\xff"), (b"e", b'{"arms": []}'), (None, b"{}"), (b"\xff", b"1")]:
        write(connection, key, value)
    assert read_experiments(connection) == {"e": created.experiment}
    assert apply(connection, AB).experiment == created.experiment
    assert json.loads(published(connection)[-1][1])["epoch"] == created.experiment.epoch


def test_a_misspelt_name_is_refused_with_a_hint(connection):
    apply_experiments(connection, {"headline": AB})
    with pytest.raises(ArmstreamError, match="did you mean 'headline'"):
        delete_experiments(connection, ["headline", "headlin"])
    with pytest.raises(ArmstreamError, match="did you mean 'headline'"):
        apply_experiments(connection, {"headline": AB}, reset=["headlin"])
    assert len(published(connection)) == 1


def test_the_limit_counts_the_experiments_already_there(connection, monkeypatch):
    monkeypatch.setattr(limits, "EXPERIMENTS", 2)
    apply_experiments(connection, {"one": AB, "two": AB})
    with pytest.raises(ArmstreamError, match="more than 2 experiments"):
        apply(connection, AB)


def test_the_same_name_under_another_prefix_gets_another_epoch(cluster, connection):
    """Or else a warm start would take the other's outcomes for its own, and leave them out."""
    here, there = apply(connection, AB), apply(cluster.connection(1), AB)
    assert here.experiment.epoch != there.experiment.epoch
