"""Changes that are made at the same moment build on each other, on a real broker."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest

from armstream.admin import experiments_topic
from armstream.admin.experiments import (
    apply_experiments,
    conclude_experiment,
    delete_experiments,
    read_experiments,
)
from armstream.admin.sources import apply_sources, read_sources
from armstream_schemas import ArmstreamError
from testkit import topics
from testkit.waiting import PATIENCE

pytestmark = pytest.mark.kafka

AB = {"arms": ["a", "b"]}
ROUNDS = [f"e{number}" for number in range(int(os.environ.get("ARMSTREAM_TEST_RACES", 3)))]


def at_once(*calls):
    """Each call's result, or its ArmstreamError."""
    start = Barrier(len(calls))

    def run(call):
        start.wait(PATIENCE)
        try:
            return call()
        except ArmstreamError as error:
            return error

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def epochs(connection, name):
    """The epoch of each record of the experiment, in order; None for a deletion."""
    stored = topics.records(connection, connection.topics.experiments)
    return [it.value and json.loads(it.value)["epoch"] for it in stored if it.key == name.encode()]


def before_the_first_write(monkeypatch, interfere):
    """Run `interfere` once, after a writer's last look at the topic and before its write."""
    write = experiments_topic._Topic.write

    def late_write(topic, writes):
        monkeypatch.setattr(experiments_topic._Topic, "write", write)
        interfere()
        return write(topic, writes)

    monkeypatch.setattr(experiments_topic._Topic, "write", late_write)


def test_a_conclusion_and_a_pause_both_hold(connection):
    apply_experiments(connection, dict.fromkeys(ROUNDS, AB))
    for name in ROUNDS:
        at_once(
            partial(conclude_experiment, connection, name, "b"),
            partial(apply_experiments, connection, {name: AB | {"paused": True}}),
        )
    stored = read_experiments(connection).values()
    assert {(it.paused, it.concluded and it.concluded.winner) for it in stored} == {(True, "b")}


def test_an_edit_never_goes_back_to_the_epoch_before_a_reset(connection):
    apply_experiments(connection, dict.fromkeys(ROUNDS, AB))
    for name in ROUNDS:
        [reset], _ = at_once(
            partial(apply_experiments, connection, {name: AB}, reset=[name]),
            partial(apply_experiments, connection, {name: AB | {"holdout": 0.1}}),
        )
        written = epochs(connection, name)
        assert (sorted(written), written[-1]) == (written, reset.experiment.epoch)


def test_a_conclusion_does_not_bring_back_what_was_deleted(connection):
    apply_experiments(connection, dict.fromkeys(ROUNDS, AB))
    for name in ROUNDS:
        at_once(
            partial(conclude_experiment, connection, name, "b"),
            partial(delete_experiments, connection, [name]),
        )
    assert read_experiments(connection) == {}


def test_a_source_is_never_left_feeding_an_experiment_that_is_gone(connection):
    apply_experiments(connection, dict.fromkeys(ROUNDS, AB))
    for name in ROUNDS:
        source = {"topic": connection.topics.outcomes, "contexts": {"experiment": name, "id": "id"}}
        results = at_once(
            partial(apply_sources, connection, {name: source}),
            partial(delete_experiments, connection, [name]),
        )
        assert sum(isinstance(result, ArmstreamError) for result in results) == 1
    assert read_sources(connection).keys() == read_experiments(connection).keys()


@pytest.mark.parametrize("partitions", [1, 4])
def test_of_many_clients_that_create_an_experiment_one_does(connection, partitions):
    if partitions > 1:
        connection = connection.model_copy(update={"experiments_topic": connection.topics.relay})
    for name in ROUNDS[::3]:
        results = at_once(*[partial(apply_experiments, connection, {name: AB})] * 8)
        assert sorted(change.action for [change] in results) == ["create"] + ["unchanged"] * 7
        assert list({change.experiment.epoch for [change] in results}) == epochs(connection, name)
        assert epochs(connection, name)[0] <= time.time() * 1000


def test_a_winner_from_before_a_reset_is_refused(connection):
    [created] = apply_experiments(connection, {"e": AB})
    apply_experiments(connection, {"e": AB}, reset=["e"])
    with pytest.raises(ArmstreamError, match="has just been reset"):
        conclude_experiment(connection, "e", "a", epoch=created.experiment.epoch)


def test_a_program_that_takes_no_turn_is_built_on_too(connection, monkeypatch):
    def pause():
        program = topics.producer(connection)
        program.produce(connection.topics.experiments, json.dumps(AB | {"paused": True}), "e")
        assert program.flush(60) == 0

    apply_experiments(connection, {"e": AB})
    before_the_first_write(monkeypatch, pause)
    concluded = conclude_experiment(connection, "e", "b")
    assert (concluded.paused, concluded.concluded.winner) == (True, "b")
    assert read_experiments(connection) == {"e": concluded}


def test_a_writer_that_stalls_holds_nobody_up_for_long_and_undoes_nothing(connection, monkeypatch):
    apply_experiments(connection, {"e": AB})
    monkeypatch.setattr(experiments_topic, "TURN_SECONDS", 0.2)
    pause = partial(apply_experiments, connection, {"e": AB | {"paused": True}})
    before_the_first_write(monkeypatch, pause)
    conclude_experiment(connection, "e", "b")
    stored = read_experiments(connection)["e"]
    assert (stored.paused, stored.concluded.winner) == (True, "b")
