"""After an upgrade, `apply` changes only what the user has edited."""

import json

import pytest

from armstream.admin.experiments import apply_experiments
from armstream_schemas import ArmstreamError, load_experiments
from testkit import topics
from tests.upgrade.mid_flight import EXPERIMENTS, GOLDEN, load

pytestmark = pytest.mark.kafka


def edits(changes):
    return {it.name: [each.key for each in it.differences] for it in changes if it.differences}


def test_what_the_first_release_applied_keeps_its_defaults(connection, set_options):
    topic, first_release = connection.topics.experiments, topics.producer(connection)
    records = load(GOLDEN / "0.1.0.json.gz")["experiments"]
    file = {name: EXPERIMENTS[name] for name in records}
    for name, record in records.items():
        first_release.produce(topic, json.dumps(record), name)
    assert first_release.flush(60) == 0
    set_options("linucb", exploration=7.0, added=1.0)
    set_options("ucb-tree", max_leaves=7)

    assert {it.action for it in apply_experiments(connection, file)} == {"unchanged"}
    assert topics.end_offsets(connection, topic) == {0: len(file)}
    edited = {
        "linucb": EXPERIMENTS["linucb"] | {"arms": ["new", "a", "b"]},
        "early": {"arms": ["a", "b"], "reward": {"learn": "early"}},
    }
    assert edits(apply_experiments(connection, edited)) == {
        "linucb": ["arms"],
        "early": ["holdout"],
    }


@pytest.mark.parametrize(("policy", "option"), [("linucb", "exploration"), ("own", "sharpness")])
def test_a_file_keeps_its_defaults_when_a_policy_changes(
    connection, tmp_path, own_policy, set_options, policy, option
):
    def apply(settings):
        file = tmp_path / "experiments.yaml"
        file.write_text(f"experiments: {{e: {{{settings}}}}}")
        return apply_experiments(connection, load_experiments(file))

    [created] = apply(f"arms: [a, b], policy: {policy}")
    set_options(policy, **{option: 7.0}, added=1.0)
    assert apply(f"arms: [a, b], policy: {policy}")[0].action == "unchanged"
    assert apply(f"policy: {{added: 1, name: {policy}}}, arms: [a, 'b']")[0].action == "unchanged"
    [paused] = apply(f"arms: [a, b], policy: {policy}, paused: true")
    assert edits([paused]) == {"e": ["paused"]}
    assert paused.experiment.policy == created.experiment.policy
    with pytest.raises(ArmstreamError, match="a change of policy"):
        apply(f"arms: [a, b], policy: {{name: {policy}, added: 2}}")
