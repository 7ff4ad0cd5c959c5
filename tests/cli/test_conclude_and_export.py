"""An experiment's end, and its definition's way back to a file."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from armstream.admin import export
from armstream.admin.experiments import apply_experiments, conclude_experiment, read_experiments
from armstream.admin.export import as_yaml, definition_of
from armstream.admin.sources import apply_sources, read_sources
from armstream.cli.app import app
from armstream.decide.catalog import Catalog
from armstream_producers import Client
from armstream_schemas import ArmstreamError, load_experiments, parse_experiment
from testkit.topics import end_offsets
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker, environment

AWKWARD = ["14.90", "no", "null", "any", "~", "1e3", "0x1f", " a  b ", "é: #😀\n\x1b", "<<", "5d"]
AT_ONCE = {"window": "1h", "learn": "on_reward", "default": None}
EXPERIMENTS = {
    "plain": {"arms": ["no", "14.90"], "goal": "winner", "reward": AT_ONCE | {"by_unit": "last"}},
    "items": {"arms": "any", "per_item": {"forget_after": "3d"}, "holdout": 0.1},
    "shelf": {
        "arms": [{"name": "a", "features": {"price": 9.5, "brand": None}}, 7, "null"],
        "arm_features": {"price": {"min": 0, "max": 99}, "brand": {"buckets": 8}},
        "features": {"y": [1, "on"]},
        "positions": 2,
    },
    "price": {"actions": {"price": {"min": 0, "max": 9, "step": 0.5}}, "baseline": {"price": 5}},
}
ORDERS = {"experiments": ["plain"], "unit": "customer.id", "reward": 1}


def run(connection, *arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), env=environment(connection))
    if result.exception:
        raise result.exception
    return result.stdout


def test_names_stay_text_for_every_reader_of_yaml(tmp_path):
    experiment = parse_experiment("e", {"arms": AWKWARD, "reward": {"default": None}})
    document = {"experiments": dict.fromkeys(AWKWARD, definition_of(experiment))}
    file = tmp_path / "exported.yaml"
    file.write_text(as_yaml(document), encoding="utf-8")
    assert load_experiments(file) == dict.fromkeys(AWKWARD, experiment)
    # PyYAML reads YAML 1.1, as Helm does.
    assert yaml.safe_load(as_yaml(document)) == document


def test_a_policy_that_is_not_installed_here_is_not_passed_over_in_silence(monkeypatch, caplog):
    ours, theirs = b'{"arms": ["a", "b"]}', b'{"arms": ["a", "b"], "policy": "own"}'
    stored = [(b"fine", ours), (b"new", theirs), (b"reset", ours), (b"reset", theirs)]
    catalog = Catalog()
    for key, value in stored:
        catalog.apply(key, value)
    monkeypatch.setattr(export, "read_catalog", lambda _: catalog)
    monkeypatch.setattr(
        "armstream.admin.experiments.make_change", lambda _, plan, signature: plan(catalog)
    )
    export.export(None, ["fine"])
    assert not caplog.text
    assert list(export.export(None)["experiments"]) == ["fine", "reset"]
    assert "'new' is left out" in caplog.text
    assert "'reset' is exported as it was earlier" in caplog.text
    with pytest.raises(ArmstreamError, match="no policy 'own'"):
        conclude_experiment(None, "reset", "a")


@pytest.mark.kafka
def test_concluding_serves_the_winner_and_outlives_apply_and_export(cluster, connection, tmp_path):
    def decide(name, **context):
        return client.decide(name, timeout=PATIENCE, round_trip=True, **context)

    def serves(name, wanted, **context):
        wait_for(lambda: decide(name, **context).reason == "concluded", "the conclusion")
        return all(wanted(decide(name, **context)) for _ in range(3))

    apply_experiments(connection, EXPERIMENTS)
    for name, cause in [
        ("plain", "too early to tell"),
        ("price", "too early to tell"),
        ("items", "no one winner, as each item has its own best arm"),
        ("shelf", "no one winner, as each page has its own"),
    ]:
        with pytest.raises(ArmstreamError, match=f"{cause}.*--winner"):
            run(connection, "conclude", name)
    for name, winner, cause in [("plain", "14.9", "did you mean"), ("price", "7.2", "steps of")]:
        with pytest.raises(ArmstreamError, match=cause):
            run(connection, "conclude", name, "--winner", winner)

    with Worker(connection) as worker, Client(connection, local=True) as client:
        for _ in range(400):
            decision = client.decide("plain")
            client.reward(decision, float(decision.arm == "14.90"))
        wait_for(lambda: worker.metric("armstream_arm_outcomes") == 400, "the learner")
        assert "“14.90” is very likely the best arm" in run(connection, "conclude", "plain")
        for name, winner in [("items", "h2"), ("shelf", "null"), ("price", "price=7.5")]:
            assert "your choice" in run(connection, "conclude", name, "--winner", winner)

        assert {it.action for it in apply_experiments(connection, EXPERIMENTS)} == {"unchanged"}
        assert serves("price", lambda it: it.action == {"price": 7.5})
        assert serves("plain", lambda it: it.arm == "14.90")
        assert serves("items", lambda it: it.arm == "h2", item="story", arms=["h1", "h2"])
        assert serves("shelf", lambda it: [at.arm for at in it.ranking] == ["null", "a"])
        run(connection, "conclude", "shelf", "--reopen")
        wait_for(lambda: decide("shelf").reason == "policy", "the policy to decide again")

    elsewhere = cluster.connection(partitions=1)
    foreign = cluster.connection(partitions=1).topics.outcomes
    apply_sources(connection, {"orders": {"topic": foreign, "where": "paid", "rewards": ORDERS}})
    file = tmp_path / "exported.yaml"
    file.write_text(exported := run(connection, "export"), encoding="utf-8")
    before = end_offsets(connection, connection.topics.experiments)
    applied = json.loads(run(connection, "apply", file, "--json"))
    assert [it["action"] for it in applied["changes"]] == ["unchanged"] * len(EXPERIMENTS)
    assert end_offsets(connection, connection.topics.experiments) == before

    run(elsewhere, "apply", file)
    assert read_experiments(elsewhere)["plain"].concluded.winner == "14.90"
    assert read_sources(elsewhere) == read_sources(connection) != {}
    again = run(elsewhere, "export")
    assert yaml.load(again, yaml.BaseLoader) == yaml.load(exported, yaml.BaseLoader)
    assert list(json.loads(run(connection, "export", "items", "--json"))) == ["experiments"]
    assert "orders" in run(connection, "export", "plain")
