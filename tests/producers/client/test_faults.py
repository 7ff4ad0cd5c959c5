"""The client on topics and brokers that misbehave."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from armstream.connect import kafka_clients, producer
from armstream_producers import Client, Fallback
from armstream_schemas import ArmstreamError, Reward
from testkit.kafka import Cluster, free_port
from testkit.topics import configure, end_offsets, read, send
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker, run_command

pytestmark = pytest.mark.kafka

AT_ONCE = {"arms": ["a", "b"], "reward": {"window": "1h", "learn": "on_reward", "default": None}}


@pytest.fixture(scope="module")
def own_cluster():
    # Like Event Hubs, this broker closes the connection on a larger request.
    with Cluster(properties={"socket.request.max.bytes": 1_046_528}) as cluster:
        yield cluster


def ids_in(connection, topic, **fields):
    return sorted(int(it["id"]) for it in read(connection, topic, **fields))


def test_a_record_that_the_broker_refuses_is_reported_and_takes_no_other_with_it(connection):
    topics = connection.topics
    configure(connection, topics.contexts, {"max.message.bytes": 1_000})
    configure(connection, topics.rewards, {"max.message.bytes": 200})
    with Client(connection, listen=False) as client:
        for id in range(200):
            client.send("e", id=id, meta="x" * 2_000 * (id % 100 == 7))
        with pytest.raises(ArmstreamError, match=f"2 records were not written to {topics[0]}"):
            client.flush()
        with pytest.raises(ArmstreamError, match=f"not written to {topics.rewards}.*TooLarge"):
            client.send_rewards([Reward(1, "e", 1, reward_id="x" * 250)])
        client.send_rewards([Reward(2, "e", 1)])
        assert client.dropped == 3
    assert ids_in(connection, topics.contexts) == [id for id in range(200) if id % 100 != 7]
    assert ids_in(connection, topics.rewards) == [2]


def test_compressed_topics_are_read(connection, tmp_path):
    topics, log = connection.topics, tmp_path / "log.jsonl"
    codecs = {
        topics.decisions: "zstd",
        topics.experiments: "snappy",
        topics.policies: "lz4",
        topics.outcomes: "lz4",
        topics.updates: "zstd",
    }
    for topic, codec in codecs.items():
        configure(connection, topic, {"compression.type": codec})
    log.write_text('{"arm": "a", "probability": 0.5, "reward": 1}\n' * 20)
    with Worker(connection), Client(connection) as client:
        client.apply("e", AT_ONCE)
        assert client.apply("e", AT_ONCE).action == "unchanged"
        for decision in client.decide_many([{"experiment": "e"}] * 20, timeout=PATIENCE):
            client.reward(decision, 1)
        read(connection, topics.outcomes, at_least=20)
        for command in (("evaluate", topics.outcomes), ("warm-start", "e", log)):
            done = run_command(connection, *command)
            assert done.returncode == 0, done.stderr
        with Client(connection, local=True) as local:
            assert local.decide("e").model > 0
        client.delete("e")


def test_a_backlog_goes_in_requests_that_event_hubs_takes(own_cluster):
    connection = own_cluster.connection(8)
    with Client(connection, listen=False) as client:
        client.send_rewards([Reward(id, "e", 1, "r" * 250) for id in range(15_000)], PATIENCE)
    assert sum(end_offsets(connection, connection.topics.rewards).values()) == 15_000


def test_a_frozen_broker_gets_each_record_once_and_none_is_called_lost(own_cluster, monkeypatch):
    for module in (kafka_clients, producer):
        monkeypatch.setattr(module, "REQUEST_TIMEOUT_MS", 700)
    connection = own_cluster.connection(2)
    with Client(connection, listen=False) as client:
        client.send_rewards([Reward(0, "e", 1)], PATIENCE)
        os.kill(own_cluster.pid(), signal.SIGSTOP)
        try:
            for id in range(1, 50):
                client.reward(id, 1, experiment="e")

            def has_timed_out():
                with pytest.raises(ArmstreamError, match="has not taken every record") as raised:
                    client.flush(0.1)
                return "TimedOut" in str(raised.value)

            wait_for(has_timed_out, "a request to time out")
        finally:
            os.kill(own_cluster.pid(), signal.SIGCONT)
        client.flush(PATIENCE)
        assert client.dropped == 0
    assert ids_in(connection, connection.topics.rewards) == list(range(50))


def test_clients_hold_out_while_the_broker_is_down_and_find_it_at_a_new_address(own_cluster):
    port = free_port()
    connection = own_cluster.connection(2, brokers=f"{own_cluster.brokers},127.0.0.1:{port}")
    topics = connection.topics
    with (
        Client(connection) as asking,
        Client(connection, local=True, buffer_bytes=200_000) as local,
    ):
        local.apply("e", {"arms": ["a", "b"], "reward": {"window": "1s", "grace": "1s"}})
        own_cluster.kill()
        for _ in range(20):
            assert isinstance(asking.decide("other", timeout=0.02, fallback="safe"), Fallback)
        served = {}
        for id in range(1_000):
            decision = local.decide("e", id=id)
            local.reward(decision, 1)
            served[decision.id] = decision.arm
        with pytest.raises(ArmstreamError, match="has not taken every record"):
            asking.flush(0.1)
        wait_for(lambda: local.model_age("e") > 2.5, "an outage longer than the window")

        own_cluster.move(port)
        asking.flush(PATIENCE)
        assert len(read(connection, topics.rewards, shown=False)) == 20
        with pytest.raises(ArmstreamError, match="the buffer is full"):
            local.flush(PATIENCE)
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(asking.decide, "other", id="after", timeout=PATIENCE)
            [context] = read(connection, topics.contexts, 1, id="after")
            rest = {"arm": "a", "reason": "policy", "epoch": 1, "model": 0, "time": 1}
            send(connection, topics.decisions, [context | rest])
            assert asked.result().reason == "policy"
        wait_for(lambda: local.model_age("e") < 2.5, "the models to be followed again")
        kept = 1_000 - local.dropped // 2
    assert 100 < kept < 500
    assert len(read(connection, topics.contexts, experiment="e")) == kept
    with Worker(connection):
        outcomes = read(connection, topics.outcomes, kept)
    assert len(outcomes) == kept
    assert all((it["arm"], it["reward"]) == (served[it["id"]], 1) for it in outcomes)
