"""Options that a policy gained after 0.1.0 reach new experiments, and leave running ones alone."""

import json

import msgspec
import numpy as np
import pytest

from armstream.admin.changes import plan_change
from armstream.admin.experiments import apply_experiments
from armstream.formats.experiments import lineage_of, read_stored, write_stored
from armstream.formats.upgrade import TUNING_HEADER
from armstream.model import Model, Offers, Shown
from armstream_producers import Client
from armstream_schemas import ArmstreamError, parse_experiment
from armstream_schemas.resolve import model_basis, tuning_of, untuned
from testkit import topics
from testkit.waiting import wait_for
from testkit.workers import Worker

ARMS = ["a", "b", "c", "d"]
FEATURES = {"x": {"min": 0, "max": 1}}
each_default = pytest.mark.parametrize(
    ("definition", "option", "default"),
    [({"arms": ARMS}, "sharpening", 2), ({"arms": ARMS, "features": FEATURES}, "thrift", 1)],
)


def taught(experiment):
    """A model that has seen 400 outcomes of each arm, with 12, 9, 6 and 3 clicks."""
    model, rng = Model(experiment), np.random.default_rng(0)
    clicks = np.array([rng.permutation(400) < count for count in (12, 9, 6, 3)], float)
    for rewards in clicks.T.reshape(40, 40):
        model.learn(
            Shown.of(
                model.experiment,
                ARMS * 10,
                rng.random((40, len(model.experiment.features)), np.float32),
                rewards,
                [0] * 40,
            )
        )
    return model


def as_first_released(experiment):
    """The value that 0.1.0 and 0.2.0 stored, which has no tuning options."""
    return msgspec.json.encode(untuned(experiment))


def shares(model):
    x = np.linspace(0, 1, 5, dtype=np.float32)[:, None][:, : len(model.experiment.features)]
    return model.probabilities(Offers(x), 0, crowd=4_096).mean(axis=0)


@each_default
def test_a_record_has_the_option_in_its_value_or_its_header_or_else_not_at_all(
    definition, option, default
):
    new = parse_experiment("e", definition)
    record = as_first_released(new)
    old = read_stored("e", record)
    assert (tuning_of(old), tuning_of(new)) == ({option: 0}, {option: default})
    assert (
        read_stored("e", record, [(TUNING_HEADER, json.dumps({option: default}).encode())]) == new
    )
    assert read_stored("e", *write_stored(new, new.given_keys)) == new
    assert lineage_of(old) == lineage_of(new)


@each_default
def test_a_running_experiment_changes_only_when_asked_and_needs_no_reset(
    definition, option, default
):
    same = parse_experiment("e", definition)
    old = read_stored("e", as_first_released(same))
    assert plan_change("e", old, same, reset=False, new_epoch=1).action == "unchanged"

    policy = {"name": same.policy_name, option: default}
    asked = parse_experiment("e", definition | {"policy": policy})
    change = plan_change("e", old, asked, reset=False, new_epoch=1)
    assert [it.key for it in change.differences] == [f"policy.{option}"]
    assert (change.action, change.restarts) == ("update", [])

    model = taught(old)
    before, state = shares(model), model.dump()
    model.configure(change.experiment)
    assert model.dump() == state
    assert (shares(model) == shares(Model(change.experiment, state))).all()
    assert shares(model)[-1] < before[-1] / 1.5


@pytest.mark.parametrize("options", [{}, {"sharpening": 1.0}])
def test_a_users_subclass_keeps_the_lineage_that_it_had(own_policy, options):
    record = {"arms": ARMS, "policy": {"name": "own", **options}}
    stored = read_stored("e", json.dumps(record).encode())
    assert model_basis(stored)["policy"] == {"name": "own", "sharpness": 1.0, **options}


@pytest.mark.parametrize("header", [b"[]", b"\xff", b'{"sharpening": -1}', b'{"sharpening": "x"}'])
def test_a_bad_header_is_refused_by_name(header):
    with pytest.raises(ArmstreamError, match=r"experiments\.e"):
        read_stored("e", b'{"arms": ["a"]}', [(TUNING_HEADER, header)])


@pytest.mark.kafka
def test_a_worker_and_a_local_client_sharpen_only_the_new_experiment(connection):
    definition = {"arms": ARMS, "reward": {"window": "1h", "learn": "on_reward", "default": None}}
    [created] = apply_experiments(connection, {"new": definition})
    first_release = topics.producer(connection)
    first_release.produce(
        connection.topics.experiments, as_first_released(created.experiment), "old"
    )
    assert first_release.flush(60) == 0
    experiments = {
        "new": created.experiment,
        "old": read_stored("old", as_first_released(created.experiment)),
    }
    rewards, x = [1.0, 0.0, 0.0, 0.0], np.empty((4, 0), np.float32)
    expected = {}
    for name, experiment in experiments.items():
        model = Model(experiment)
        model.learn(Shown.of(model.experiment, ARMS, x, np.array(rewards), [0] * 4))
        expected[name] = dict(zip(ARMS, shares(model), strict=True))
    assert all(abs(expected["new"][arm] - expected["old"][arm]) > 0.02 for arm in ARMS)

    def follows(client, name):
        decision = client.decide(name)
        return decision.probability == pytest.approx(expected[name][decision.arm], abs=1e-4)

    with Worker(connection) as worker, Client(connection) as remote:
        worker.ready(slots=4)
        for name in experiments:
            for arm, reward in zip(ARMS, rewards, strict=True):
                remote.reward(remote.decide(name, arms=[arm]), reward)
        wait_for(lambda: all(follows(remote, name) for name in experiments), "the models")
        with Client(connection, local=True) as local:
            assert all(follows(local, name) for name in experiments)
