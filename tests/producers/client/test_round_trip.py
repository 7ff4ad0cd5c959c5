"""The test plays the worker here, so that it can answer late, wrongly or not at all."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from confluent_kafka.admin import NewPartitions

from armstream.connect import kafka_clients
from armstream_producers import Client, NoDecisionError, RefusedError
from armstream_schemas import ArmstreamError, Connection, Context, Decision, Reward, slot_of
from testkit.kafka import free_port
from testkit.topics import admin, producer, read, records, send
from testkit.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.kafka


def decision(id, arm="a", experiment="e"):
    rest = {"probability": 1, "reason": "policy", "epoch": 1, "model": 0, "time": 1}
    return {"id": id, "experiment": experiment, "arm": arm, **rest}


def answer(connection, contexts, decisions, **fields):
    read(connection, connection.topics.contexts, at_least=contexts)
    send(connection, connection.topics.decisions, decisions, **fields)


@pytest.fixture
def client(connection):
    with Client(connection) as client:
        yield client


@pytest.fixture
def ask(client):
    with ThreadPoolExecutor(20) as pool:
        yield lambda id, name="e": pool.submit(client.decide, name, id=id, timeout=PATIENCE)


def test_each_thread_gets_its_own_decision(connection, ask):
    wanted = [(str(n // 2), f"e{n % 2}") for n in range(20)]
    asked = [ask(id, name) for id, name in wanted]
    answer(connection, 20, [decision(id, id + name, name) for id, name in reversed(wanted)])
    assert [it.result().arm for it in asked] == [id + name for id, name in wanted]


def test_an_old_an_aborted_or_a_broken_decision_is_not_returned(connection):
    topic = connection.topics.decisions
    send(connection, topic, [decision("1", "old")])
    with Client(connection) as client, ThreadPoolExecutor() as pool:
        asked = pool.submit(client.decide, "e", id=1, timeout=PATIENCE)
        read(connection, connection.topics.contexts, at_least=1)
        worker = producer(connection, {"transactional.id": connection.prefix})
        worker.init_transactions()
        worker.begin_transaction()
        worker.produce(topic, json.dumps(decision("1", "aborted")), "1")
        worker.flush()
        worker.abort_transaction()
        send(connection, topic, [{"id": "1"}, decision("1", "good")])
        assert asked.result().arm == "good"


def test_a_decision_on_a_new_partition_is_seen(connection, ask):
    topic, manager = connection.topics.decisions, admin(connection)
    manager.create_partitions([NewPartitions(topic, 6)])[topic].result()
    wait_for(lambda: len(manager.list_topics(topic).topics[topic].partitions) == 6, "partitions")
    new, old = ask("new"), ask("old")
    answer(connection, 2, [decision("new")], partition=5)
    assert new.result().id == "new"
    answer(connection, 2, [decision("old")], partition=0)
    assert old.result().id == "old"


def test_a_timeout_gives_the_fallback_and_reports_it_as_not_shown(connection, client):
    arm = client.decide("e", timeout=0.01, fallback="safe", id="arm")
    action = client.decide("e", timeout=0, fallback={"price": 5}, id="action")
    with pytest.raises(NoDecisionError, match="is a worker running"):
        client.decide("e", timeout=0, id="none")
    assert (arm.arm, arm.reason, arm.probability) == ("safe", "fallback", None)
    assert (action.arm, action.action) == (None, {"price": 5})
    client.reward(arm, 1.0)
    client.flush()
    assert sorted(read(connection, connection.topics.rewards), key=lambda it: it["id"]) == [
        {"id": id, "experiment": "e", "shown": False, "fallback": True}
        for id in ("action", "arm", "none")
    ]


def test_events_are_keyed_by_id_where_java_would_put_them(connection):
    with Client(connection, listen=False) as client:
        ids = [client.send("e", {"age": np.int64(31)}, arms=("a",), unit=7) for _ in range(20)]
        for id in ids:
            client.reward(id, np.float32(0.5), experiment="e", reward_id="order")
        client.reward(Decision(**decision("d")), True)
    for topic in (connection.topics.contexts, connection.topics.rewards):
        for record in records(connection, topic):
            assert record.key.decode() == json.loads(record.value)["id"]
            assert record.partition == slot_of(record.key, 4)
    contexts = read(
        connection, connection.topics.contexts, features={"age": 31}, arms=["a"], unit=7
    )
    assert {it["id"] for it in contexts} == set(ids)
    assert len(read(connection, connection.topics.rewards, reward=0.5, reward_id="order")) == 20
    assert read(connection, connection.topics.rewards, id="d")[0]["reward"] == 1


def test_a_datetime_is_sent_as_unix_milliseconds(connection, client):
    at = datetime(2026, 1, 1, 2, 0, 0, 123_000, timezone(timedelta(hours=2)))
    client.reward("1", 1, experiment="e", time=at)
    assert read(connection, connection.topics.rewards, 1)[0]["time"] == 1_767_225_600_123


def test_a_refused_context_raises_its_reason_or_gives_the_fallback(connection, client, ask):
    def letter(id, topic, reason):
        rest = {"detail": "why", "partition": 0, "offset": 0, "payload_base64": ""}
        return {"id": id, "experiment": "e", "topic": topic, "reason": reason, **rest}

    topics = connection.topics
    with ThreadPoolExecutor() as pool:
        strict = ask("strict")
        lenient = pool.submit(client.decide, "e", id="lenient", fallback="a", timeout=PATIENCE)
        read(connection, topics.contexts, at_least=2)
        letters = [letter(id, topics.contexts, "expired") for id in ("strict", "lenient")]
        send(connection, topics.dead_letters, [letter("strict", topics.rewards, "late"), *letters])
        assert lenient.result().reason == "fallback"
    with pytest.raises(NoDecisionError) as raised:
        strict.result()
    assert isinstance(raised.value, RefusedError)
    assert (raised.value.reason, raised.value.detail) == ("expired", "why")
    client.flush()
    assert read(connection, topics.rewards) == []


def test_many_contexts_are_all_sent_before_any_answer_and_come_back_in_order(connection, client):
    contexts = [Context(1, "e"), {"experiment": "f", "id": 2, "unit": "u"}]
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(client.decide_many, contexts, timeout=PATIENCE)
        answer(connection, 2, [decision("2", "b", "f"), decision("1")])
        assert [it.arm for it in asked.result()] == ["a", "b"]
    silent = [{"experiment": "e", "fallback": "own"}, {"experiment": "e"}]
    fallbacks = client.decide_many(silent, timeout=0, fallback="shared")
    assert [it.arm for it in fallbacks] == ["own", "shared"]


def test_a_callers_mistake_is_refused_before_anything_is_sent(connection, client):
    for mistake, cause in [
        (lambda: client.reward("1", 1.0), "needs experiment"),
        (lambda: client.reward("1", experiment="e"), "give a reward"),
        (lambda: client.reward("1", float("nan"), experiment="e"), "finite"),
        (lambda: client.reward("1", 1e16, experiment="e"), "within"),
        (lambda: client.reward("1", "much", experiment="e"), "finite"),
        (lambda: client.reward("1", shown="yes", experiment="e"), "shown"),
        (lambda: client.reward("1", 1, experiment="e", reward_id="x" * 300), "reward_id"),
        (lambda: client.reward("1", 1, experiment="e", time=1_700_000_000), "not seconds"),
        (lambda: client.reward("1", 1, experiment="e", time=float("nan")), "finite"),
        (lambda: client.reward("1", 1, experiment="e", time=datetime.now()), "time zone"),
        (lambda: client.reward("1", 1, experiment="e", time=datetime.now().date()), "a time"),
        (lambda: client.send_rewards([Reward("1", "e", 1), Reward("2", "e")]), "give a reward"),
        (lambda: client.send("e", id="\ud800"), "cannot send"),
        (lambda: client.decide_many([{"experiment": "e"}, {"name": "e"}]), "has an experiment"),
        (lambda: client.send("e", arms="ab"), "list of names"),
        (lambda: client.send("e", id=""), "1 to 256 bytes"),
        (lambda: client.send("e", meta="x" * 300_000), "bytes as JSON"),
        (lambda: client.decide("e", {"x": object()}, fallback="a"), "object cannot be written"),
    ]:
        with pytest.raises(ArmstreamError, match=cause):
            mistake()
    client.close()
    with pytest.raises(ArmstreamError, match="closed"):
        client.send("e")
    assert read(connection, connection.topics.contexts) == []
    assert read(connection, connection.topics.rewards) == []


def test_it_joins_no_group_and_leaves_no_thread(cluster, connection, monkeypatch):
    before, manager = set(threading.enumerate()), admin(connection)
    groups = {it.group_id for it in manager.list_consumer_groups().result().valid}
    with Client(connection) as client:
        client.apply("e", {"arms": ["a"]})
        client.decide("e", timeout=0.05, fallback="a")
        client.delete("e")
        assert {it.group_id for it in manager.list_consumer_groups().result().valid} <= groups
    with pytest.raises(ArmstreamError, match=r"no topic absent\.contexts.*armstream topics"):
        Client(Connection(brokers=cluster.brokers, prefix="absent"))
    with pytest.raises(ArmstreamError, match="give host:port"):
        Client("127.0.0.1:kafka")
    with pytest.raises(ArmstreamError, match=r"cannot reach Kafka at 127.*refused"):
        Client(f"127.0.0.1:{free_port()}")
    monkeypatch.setattr(kafka_clients, "CONNECT_TIMEOUT_MS", 300)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(ArmstreamError, match=r"cannot reach Kafka at 127"),
    ):
        Client(f"127.0.0.1:{silent.getsockname()[1]}")
    wait_for(lambda: set(threading.enumerate()) <= before, threading.enumerate, timeout=30)


def test_two_requests_for_one_id_each_get_an_answer_from_their_own_offer(connection, client):
    with ThreadPoolExecutor() as pool:
        asked = [
            pool.submit(client.decide, "e", id="both", arms=arms, timeout=PATIENCE)
            for arms in (["socks"], {"lamps": {"price": 3}})
        ]
        answer(connection, 2, [decision("both", "socks"), decision("both", "lamps")])
        assert [future.result().arm for future in asked] == ["socks", "lamps"]


def test_a_reward_may_name_any_experiment_and_arm_that_a_file_may(connection, client):
    name = "語" * 200
    client.reward("1", 1, experiment=name, arm=name)
    assert read(connection, connection.topics.rewards, 1)[0]["experiment"] == name
    with pytest.raises(RefusedError, match="200 characters"):
        client.reward("1", 1, experiment=name, arm=name + "x")
