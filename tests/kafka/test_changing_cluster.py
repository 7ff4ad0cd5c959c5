"""A worker goes on while the cluster changes under it."""

import asyncio

import pytest

from armstream.runtime.feed import Feed
from armstream.runtime.kafka import fetcher
from armstream.runtime.kafka.transport import open_transport
from armstream_producers import Client
from testkit import topics
from testkit.adjustable import AdjustableCluster
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker

pytestmark = pytest.mark.kafka


def test_a_worker_finds_a_moved_broker_keeps_to_a_quota_and_creates_no_topic(trial_on):
    with AdjustableCluster(properties={"auto.create.topics.enable": "true"}) as cluster:
        connection = cluster.connection(partitions=1)
        trial = trial_on(connection)
        cluster.limit_workers(20_000)
        with Worker(connection) as worker:
            cluster.move()
            trial.ask(range(20_000))
            wait_for(lambda: "a quota slows the slot" in worker.log(), "a throttle")
            assert 0 < worker.metric("armstream_decisions_total") < 20_000
            wait_for(lambda: worker.metric("armstream_input_lag", topic="contexts"), "lag")
            with Client(connection, listen=False) as application:
                # Under the worker's quota, these would take over 1,000 s.
                for _ in range(100):
                    application.send("e", meta="x" * 200_000)
                application.flush(PATIENCE)

            topics.delete(connection, trial.topics.rewards)
            wait_for(lambda: trial.topics.rewards in worker.log(), "the worker to miss the topic")
            assert trial.topics.rewards not in topics.names(connection)
            client, group = topics.admin(connection), f"{connection.prefix}.slots"
            describe = client.describe_consumer_groups
            wait_for(lambda: describe([group])[group].result().members, "Faust to be in the group")


def test_a_topic_made_again_is_noticed_although_it_has_grown_past_the_offset(cluster, trial_on):
    connection = cluster.connection(partitions=1)
    trial = trial_on(connection)
    trial.ask(range(100))
    with Worker(connection) as worker:
        trial.decisions(100)
        worker.pause()
        topics.remake(connection, trial.topics.contexts, partitions=1)
        trial.ask(range(100, 250))
        worker.resume()
        assert worker.exit_code() == 1
    assert f"{trial.topics.contexts}: it was deleted and made again" in worker.log()
    with Worker(connection, skip_lost_input=True):
        assert sorted(int(it["id"]) for it in trial.decisions(250)) == list(range(250))


def read(connection, count, prepare=lambda _: None):
    """The first records of `contexts`."""

    async def run():
        topic, records = connection.topics.contexts, []
        async with asyncio.timeout(PATIENCE), open_transport(connection, [topic]) as transport:
            feed = Feed(transport)
            await feed.open(transport.partitions(topic))
            prepare(transport)
            while len(records) < count:
                await feed.fill(seconds=1)
                records += feed.take_some()
        return records

    return asyncio.run(run())


def test_a_fetch_names_the_leaders_epoch_and_a_wrong_one_is_logged_and_mended(
    connection, monkeypatch, caplog
):
    def mislead(transport):
        transport.cluster.client.leader_epochs[connection.topics.contexts, 0] += 1

    monkeypatch.setattr(fetcher, "_QUIET_FAILURE_SECONDS", -1)
    topics.send(connection, connection.topics.contexts, [b"value"], partition=0)
    assert [record.value for record in read(connection, 1, mislead)] == [b"value"]
    # Each try is logged, and there are more of them if the new metadata is slow to come.
    tries = [line.fields for line in caplog.records if line.msg == "cannot read a partition"]
    assert {fields["partition"] for fields in tries} == {0}
    assert all("error code 75" in fields["cause"] for fields in tries)  # UNKNOWN_LEADER_EPOCH


def test_a_batch_over_the_fetch_size_does_not_wait_for_busier_partitions(connection, monkeypatch):
    monkeypatch.setattr(fetcher, "_PARTITION_BYTES", 1_000)
    topic, singly = connection.topics.contexts, {"batch.num.messages": 1}
    topics.send(connection, topic, [bytes(600)] * 100, partition=0, config=singly)
    topics.send(connection, topic, [bytes(5_000)], partition=1)
    assert 1 in {record.partition for record in read(connection, 100)}
