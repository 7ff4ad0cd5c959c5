"""Options that a policy gained after 0.1.0 reach new experiments, and leave running ones alone."""

import json

import numpy as np
import pytest

from armstream.admin.changes import plan_change
from armstream.admin.defaults import guess_given_keys
from armstream.admin.registry import apply_experiments
from armstream.formats.experiments import lineage_of, read_stored, write_stored, write_tuning
from armstream.model.model import Model
from armstream.policies import Policy
from armstream_producers import Client
from armstream_schemas import ArmstreamError, parse_experiment
from armstream_schemas.resolve import policy_class, tuning_of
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
        model.taught(ARMS * 10, rng.random((40, model.width), np.float32), rewards, [0] * 40)
    return model


def shares(model):
    x = np.linspace(0, 1, 5, dtype=np.float32)[:, None][:, : model.width]
    return model.probabilities(x, None, 0, crowd=4_096).mean(axis=0)


@each_default
def test_only_a_record_with_the_header_gets_the_new_default(definition, option, default):
    new = parse_experiment("e", definition)
    record = write_stored(new)
    assert option not in json.loads(record)["policy"]
    old = read_stored("e", record)
    assert (tuning_of(old), tuning_of(new)) == ({option: 0}, {option: default})
    assert read_stored("e", record, write_tuning(new)) == new
    assert lineage_of(old) == lineage_of(new)


@each_default
def test_a_running_experiment_changes_only_when_asked_and_needs_no_reset(
    definition, option, default
):
    same = parse_experiment("e", definition)
    old = read_stored("e", write_stored(same))
    old.given_keys = guess_given_keys(old)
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


@pytest.mark.parametrize("inherits_options", [True, False])
def test_a_users_subclass_decides_and_is_stored_as_before(
    own_policy, monkeypatch, inherits_options
):
    if not inherits_options:
        monkeypatch.setattr(policy_class("own"), "Options", Policy.Options)
    own = parse_experiment("e", {"arms": ARMS, "policy": "own"})
    plain = parse_experiment("e", {"arms": ARMS, "policy": {"name": "thompson", "sharpening": 0}})
    assert "sharpening" not in json.loads(write_stored(own))["policy"]
    assert (shares(taught(own)) == shares(taught(plain))).all()


@pytest.mark.parametrize("header", [b"[]", b"\xff", b'{"sharpening": -1}', b'{"sharpening": "x"}'])
def test_a_bad_header_is_refused_by_name(header):
    with pytest.raises(ArmstreamError, match=r"experiments\.e"):
        read_stored("e", b'{"arms": ["a"]}', header)


@pytest.mark.kafka
def test_a_worker_and_a_local_client_sharpen_only_the_new_experiment(connection):
    definition = {"arms": ARMS, "reward": {"window": "1h", "learn": "on_reward", "default": None}}
    [created] = apply_experiments(connection, {"new": definition})
    first_release = topics.producer(connection)
    first_release.produce(connection.topics.experiments, write_stored(created.experiment), "old")
    assert first_release.flush(60) == 0
    experiments = {
        "new": created.experiment,
        "old": read_stored("old", write_stored(created.experiment)),
    }
    rewards, x = [1.0, 0.0, 0.0, 0.0], np.empty((4, 0), np.float32)
    expected = {}
    for name, experiment in experiments.items():
        model = Model(experiment)
        model.taught(ARMS, x, np.array(rewards), [0] * 4)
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
