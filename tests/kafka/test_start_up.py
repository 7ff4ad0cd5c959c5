"""A worker that must not start says why, and what to do."""

import pytest
from confluent_kafka import TopicPartition

from armstream.formats.stored import FORMAT
from armstream_schemas import Connection, slot_of
from testkit import topics
from testkit.kafka import free_port
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker, run_command

pytestmark = pytest.mark.kafka


def refusal(connection):
    """The last line of a worker that ends by itself."""
    worker = Worker(connection)
    try:
        assert worker.exit_code() == 1, worker.log()
    finally:
        worker.close()
    assert "Traceback" not in worker.log()
    return worker.log().splitlines()[-1]


def test_an_unreachable_broker_is_named():
    address = f"127.0.0.1:{free_port()}"
    assert address in refusal(Connection(brokers=address))


def test_missing_topics_are_named_with_the_command_that_makes_them(cluster):
    line = refusal(Connection(brokers=cluster.brokers, prefix="never-made"))
    assert "never-made.contexts" in line
    assert "armstream topics" in line


def test_a_state_topic_that_is_not_compacted_is_refused(connection):
    topics.configure(connection, connection.topics.state, {"cleanup.policy": "delete"})
    line = refusal(connection)
    assert connection.topics.state in line
    assert "set it to compact" in line


def test_an_internal_topic_with_another_partition_count_is_refused(connection):
    topics.grow(connection, connection.topics.relay, 6)
    line = refusal(connection)
    assert f"{connection.topics.relay} has 6 partitions" in line
    assert "new prefix" in line


def test_state_in_a_format_that_is_too_new_is_refused(connection):
    sender = topics.producer(connection)
    sender.produce(connection.topics.state, bytes([FORMAT + 1, 0x90]), b"new/0", 0)
    sender.flush(PATIENCE)
    line = refusal(connection)
    assert f"format {FORMAT + 1}" in line
    assert "run the release that wrote it" in line


def test_a_model_in_a_format_that_is_too_new_stops_only_its_experiment(connection, trial_on):
    sound, broken = trial_on(connection), trial_on(connection)
    sender, key = topics.producer(connection), f"{broken.name}/0".encode()
    partition = slot_of(broken.name.encode(), 4)
    sender.produce(connection.topics.policies, bytes([FORMAT + 1, 0x90]), key, partition)
    sender.flush(PATIENCE)
    with Worker(connection) as worker:
        for trial in (broken, sound):
            trial.ask([1])
        [letter], _ = broken.dead_letters(1), sound.decisions(1)
        wait_for(lambda: worker.metric("armstream_model_unreadable", experiment=broken.name), "it")
        wait_for(lambda: worker.metric("armstream_arm_pulls", experiment=sound.name), "a ledger")
        wait_for(lambda: broken.name in worker.log(), "the log to name it")
    status = run_command(connection, "status").stdout
    for text in (letter["detail"], status):
        assert f"format {FORMAT + 1}" in text
        assert "run the release that wrote it" in text
    assert f"{broken.name}: thompson, its model CANNOT BE OPENED" in status
    assert f"{sound.name}: thompson, model" in status
    assert sum(it.key == key for it in topics.records(connection, connection.topics.policies)) == 1


def test_input_that_retention_removed_stops_the_worker_until_it_may_skip(cluster, trial_on):
    connection = cluster.connection(partitions=1)
    trial = trial_on(connection)
    with Worker(connection) as worker:
        trial.ask(range(10))
        trial.decisions(10)
        worker.stop()
    trial.ask(range(10, 30))
    client, removed = topics.admin(connection), TopicPartition(trial.topics.contexts, 0, 25)
    for answer in client.delete_records([removed]).values():
        answer.result()

    line = refusal(connection)
    assert trial.topics.contexts in line
    assert "--skip-lost-input" in line
    assert len(trial.decisions()) == 10

    with Worker(connection, "--skip-lost-input") as worker:
        decided = sorted(int(decision["id"]) for decision in trial.decisions(15))
    assert decided == [*range(10), *range(25, 30)]
    assert any(it["level"] != "info" and trial.topics.contexts in str(it) for it in worker.events())


def test_variables_that_are_meant_for_other_programs_change_nothing(connection, monkeypatch):
    foreign = {
        "APP_VERSION": "1.4.2",
        "BROKER_URL": "redis://127.0.0.1",
        "BROKER_CLIENT_ID": "another",
        "WEB_PORT": "tcp://127.0.0.1:80",
        "F_WEB_PORT": "none",
        "FAUST_LOOP": "gevent",
        "DJANGO_SETTINGS_MODULE": "shop.settings",
    }
    for name, value in foreign.items():
        monkeypatch.setenv(name, value)
    client, group = topics.admin(connection), f"{connection.prefix}.slots"
    with Worker(connection) as worker:
        [member] = client.describe_consumer_groups([group])[group].result().members
    assert member.client_id.startswith("armstream-v2-")
    assert {event["level"] for event in worker.events()} == {"info"}
