"""`void`, `apply --relearn` and a warm start from another prefix, as an operator runs them."""

import json
import threading
import time
from contextlib import contextmanager

import pytest
from confluent_kafka import TopicPartition

from armstream.admin.experiments import apply_experiments, read_experiments
from armstream.admin.experiments_topic import read_catalog
from armstream.admin.voids import spelt
from armstream.decide.store import open_snapshot
from armstream.runtime import relearning
from armstream.runtime.clock import now_ms
from armstream.runtime.reader import read_state
from armstream_producers import Client
from armstream_schemas import ArmstreamError
from testkit import topics
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker
from tests.cli.test_conclude_and_export import run

pytestmark = pytest.mark.kafka

AT_ONCE = {"window": "1h", "learn": "on_reward", "default": None}
PLAIN = {"arms": ["a", "b"], "reward": AT_ONCE, "notice_changes": False}


def status(connection, name):
    return json.loads(run(connection, "status", name, "--json"))["experiments"][0]


def taught(connection, name):
    """How many outcomes the published model has learned from, where its policy counts them."""
    experiments, snapshots = read_state(connection)
    model = open_snapshot(experiments[name], snapshots.get(name))
    return model._strategy.arms.sums[:, 0].sum()


def play(trial, ids):
    """Returns a period that holds these decisions and no others."""
    trial.ask(ids), trial.pay(ids)
    wanted = set(map(str, ids))
    times = [one["time"] for one in trial.outcomes(ids.stop) if one["id"] in wanted]
    wait_for(lambda: status(trial.connection, trial.name)["outcomes"] == ids.stop, "the ledger")
    return "--from", spelt(min(times)), "--until", spelt(max(times) + 1)


def write(path, name, definition):
    path.write_text(json.dumps({"experiments": {name: definition}}))
    return path


@contextmanager
def local_traffic(connection, name, **context):
    """Yields the list of the decisions that a local client has made and rewarded so far."""
    decisions, is_over = [], threading.Event()

    def decide(client):
        while not is_over.wait(0.01):
            decisions.append(decision := client.decide(name, timeout=PATIENCE, **context))
            client.reward(decision, 1)

    with Client(connection, local=[name]) as client:
        (thread := threading.Thread(target=decide, args=[client])).start()
        try:
            yield decisions
        finally:
            is_over.set()
            thread.join()


def test_a_void_is_kept_through_a_reset_and_left_out_of_logs(new_trial, cluster):
    trial = new_trial(**PLAIN)
    connection, name = trial.connection, trial.name
    play(trial, range(30))
    bad = play(trial, range(30, 50))
    play(trial, range(50, 60))

    assert "would have voided" in (said := run(connection, "void", name, *bad, "--dry-run"))
    assert "with 20 outcomes" in said
    assert not read_experiments(connection)[name].voided
    assert "taught from 40 outcomes" in run(connection, "void", name, *bad, "--message", "a bug")
    assert (status(connection, name)["outcomes"], taught(connection, name)) == (40, 40)
    assert "20 outcomes so far count nowhere" in run(connection, "status", name)
    assert "unchanged" in run(connection, "void", name, *bad)
    assert "a bug" in run(connection, "history", name)
    assert "brought back" in run(connection, "void", name, *bad, "--undo")
    assert (status(connection, name)["outcomes"], taught(connection, name)) == (60, 60)

    run(connection, "void", name, *bad)
    apply_experiments(connection, {name: PLAIN}, reset=[name])
    assert "20 voided" in run(connection, "warm-start", name, "outcomes")
    assert "taught 40 rows" in run(connection, "history", name)
    assert "20 voided" in run(connection, "evaluate", "outcomes", "--experiment", name)
    moved = cluster.connection()
    apply_experiments(moved, {name: PLAIN})
    arguments = "warm-start", name, "outcomes", "--from-prefix", connection.prefix, "--wait", 0
    assert "taught 40 rows" in run(moved, *arguments)


@pytest.mark.parametrize("per_item", [False, True])
def test_relearning_under_a_local_client_teaches_each_outcome_once(new_trial, tmp_path, per_item):
    definition = PLAIN | {"per_item": per_item, "keep_features": "all"}
    trial = new_trial(**definition)
    connection, name = trial.connection, trial.name
    file = write(tmp_path / "e.yaml", name, definition | {"features": {"device": ["phone", "tv"]}})
    with pytest.raises(ArmstreamError, match=f"--relearn {name}"):
        run(connection, "apply", file)

    context = {"features": {"device": "tv"}, "item": "story"}
    with local_traffic(connection, name, **context) as decisions:
        wait_for(lambda: decisions and decisions[-1].model > 1, "a model in the client")
        learned = len(decisions)
        assert "The new model is taught from" in run(connection, "apply", file, "--relearn", name)
        version = read_state(connection).snapshots[name].version
        wait_for(lambda: decisions[-1].model > version, "the new model in the client")
        assert "unchanged" in run(connection, "apply", file, "--relearn", name)
    assert all(decision.model for decision in decisions[learned:])
    wait_for(lambda: status(connection, name)["outcomes"] >= len(decisions), "the last outcomes")
    shown = status(connection, name)
    assert shown["decisions"] == shown["outcomes"] == len(decisions)
    assert per_item or taught(connection, name) == len(decisions)


def test_categories_need_no_flag_whether_the_model_grows_or_is_relearned(new_trial, tmp_path):
    def with_aisles(count):
        return PLAIN | {"policy": "squarecb", "features": {"aisle": list(range(count))}}

    trial = new_trial(**with_aisles(20))
    connection, name = trial.connection, trial.name
    with local_traffic(connection, name, features={"aisle": 20}) as decisions:
        wait_for(lambda: decisions and decisions[-1].model > 1, "a model in the client")
        learned = len(decisions)
        for count, verb in [(21, "updated"), (100, "relearned")]:
            file = write(tmp_path / "e.yaml", name, with_aisles(count))
            assert f"{name}: {verb}" in run(connection, "apply", file)
            version = read_state(connection).snapshots[name].version
            wait_for(lambda after=version: decisions[-1].model > after + 1, "later models")
    assert all(decision.model for decision in decisions[learned:])
    wait_for(lambda: status(connection, name)["outcomes"] == len(decisions), "every outcome")


def test_it_says_what_kafka_has_lost_and_changes_nothing_without_workers(
    connection, trial_on, monkeypatch
):
    trial = trial_on(connection, **PLAIN)
    name, outcomes = trial.name, connection.topics.outcomes
    with Worker(connection):
        old = play(trial, range(30))
        ends = topics.end_offsets(connection, outcomes)
        # The period must begin after every partition's oldest record was written.
        play(trial, range(30, 70))
        time.sleep(0.01)
        bad = play(trial, range(70, 80))
        client = topics.admin(connection)
        cuts = [TopicPartition(outcomes, partition, end) for partition, end in ends.items()]
        for deleted in client.delete_records(cuts).values():
            deleted.result()

        assert "the lift lose them too" in run(connection, "void", name, *old, "--dry-run")
        said = run(connection, "void", name, *bad)
        assert "no longer has about 30 older outcomes" in said
        assert (status(connection, name)["outcomes"], taught(connection, name)) == (70, 40)

    monkeypatch.setattr(relearning, "PATIENCE_SECONDS", 1)
    before = read_experiments(connection)
    with pytest.raises(ArmstreamError, match=r"nothing was changed.*workers"):
        run(connection, "void", name, *bad, "--undo")
    assert read_experiments(connection) == before
    assert not read_catalog(connection).relearnings

    tomorrow = "--from", spelt(now_ms() + 86_400_000), "--until", spelt(now_ms() + 90_000_000)
    assert "with 0 outcomes" in run(connection, "void", name, *tomorrow)
    with pytest.raises(ArmstreamError, match="'c' is not one of the arms"):
        run(connection, "void", name, *bad[:3], tomorrow[3], "--arm", "c", "--undo", "--dry-run")
