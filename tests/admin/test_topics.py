import time
import uuid

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from armstream.admin.topics import create_topics
from armstream.connect.kafka_clients import open_admin
from armstream_schemas import ArmstreamError, Connection
from testkit import topics
from testkit.waiting import wait_for

pytestmark = pytest.mark.kafka


@pytest.fixture
def fresh(cluster):
    return Connection(brokers=cluster.brokers, prefix=f"a{uuid.uuid4().hex[:10]}")


def make(connection, name, partitions, configs=None):
    with open_admin(connection) as admin:
        topic = {"num_partitions": partitions, "configs": configs or {}}
        admin.create_topics({name: topic}, wait_for_metadata=True)


def existing(connection):
    with open_admin(connection) as admin:
        return set(admin.list_topics()) & set(connection.topics)


def test_topics_are_created_once_and_users_topics_keep_their_partitions(fresh):
    make(fresh, fresh.topics.rewards, 7)
    first = {it.name: it for it in create_topics(fresh, 2, min_isr=1)}
    assert list(first) == list(fresh.topics)
    assert first.pop(fresh.topics.rewards)[1:] == (7, 1, False)
    assert first.pop(fresh.topics.experiments)[1:] == (1, 1, True)
    assert {it[1:] for it in first.values()} == {(2, 1, True)}
    assert not any(it.created for it in create_topics(fresh))

    with open_admin(fresh) as admin:
        resource = ConfigResource(ConfigResourceType.TOPIC, fresh.topics.state)
        configs = admin.describe_configs([resource])["topic"][fresh.topics.state]
    assert configs["cleanup.policy"]["value"] == "compact"
    assert configs["segment.ms"]["value"] == "60000"
    assert configs["min.insync.replicas"]["config_source"] == "DYNAMIC_TOPIC_CONFIG"


def test_a_missing_topic_gets_the_number_of_slots_in_use(fresh):
    make(fresh, fresh.topics.relay, 3)
    with pytest.raises(ArmstreamError, match=r"made with 3 partitions.*ask for 3"):
        create_topics(fresh, 5)
    assert {it.name: it.partitions for it in create_topics(fresh)}[fresh.topics.state] == 3


def test_an_uncompacted_state_topic_is_refused_and_nothing_is_created(fresh):
    make(fresh, fresh.topics.state, 4)
    with pytest.raises(ArmstreamError, match=r"state has cleanup.policy=delete.*set it to compact"):
        create_topics(fresh, 4)
    assert existing(fresh) == {fresh.topics.state}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"replication_factor": 3}, "cannot create topic .*replication factor"),
        ({"min_isr": 2}, "minimum ISR of 2 is more than the replication factor, 1"),
    ],
)
def test_replication_that_the_cluster_cannot_give_is_refused(fresh, options, cause):
    with pytest.raises(ArmstreamError, match=cause):
        create_topics(fresh, 1, **options)
    assert not existing(fresh)


def retentions(connection):
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in connection.topics]
    with open_admin(connection) as admin:
        configs = admin.describe_configs(resources)["topic"]
    return {
        name.partition(".")[2]: (int(it["retention.ms"]["value"]), int(it["segment.ms"]["value"]))
        for name, it in configs.items()
        if "retention.ms" in it
    }


def test_retention_is_set_on_new_and_old_topics_unless_unread_input_would_go(fresh, caplog):
    day, contexts = 86_400_000, fresh.topics.contexts
    kept = ["contexts", "rewards", "decisions", "outcomes", "dead-letters", "relay", "updates"]
    make(fresh, contexts, 1)
    application = topics.producer(fresh)
    application.produce(contexts, b"{}", timestamp=int(time.time() * 1000) - 2 * day)
    assert application.flush(60) == 0
    for retention, cause in [("1d", "no worker has read"), ("5m", "10m or more"), ("3", "a unit")]:
        with pytest.raises(ArmstreamError, match=cause):
            create_topics(fresh, 1, retention=retention)
    assert existing(fresh) == {contexts}

    create_topics(fresh, 1, retention="4d")
    wait_for(lambda: retentions(fresh) == dict.fromkeys(kept, (4 * day, day)), "four days")
    assert "input is lost" not in caplog.text

    with open_admin(fresh) as admin:
        read = {TopicPartition(contexts, 0): OffsetAndMetadata(1, "", -1)}
        admin.alter_group_offsets(f"{fresh.prefix}.worker", read)
    create_topics(fresh, retention="12h")
    wait_for(lambda: retentions(fresh) == dict.fromkeys(kept, (day // 2, day // 8)), "half a day")
    assert "input is lost if the workers stop" in caplog.text
