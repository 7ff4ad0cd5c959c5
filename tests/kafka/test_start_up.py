"""A worker that must not start says why, and what to do."""

import pytest
from confluent_kafka import TopicPartition

from armstream.formats.stored import FORMAT
from armstream_schemas import Connection
from testkit import topics
from testkit.kafka import free_port
from testkit.waiting import PATIENCE
from testkit.workers import Worker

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


@pytest.mark.parametrize("role", ["state", "policies"])
def test_a_stored_format_that_is_too_new_is_refused(connection, role):
    sender = topics.producer(connection)
    sender.produce(getattr(connection.topics, role), bytes([FORMAT + 1, 0x90]), b"new/0", 0)
    sender.flush(PATIENCE)
    line = refusal(connection)
    assert f"format {FORMAT + 1}" in line
    assert "run the release that wrote it" in line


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
