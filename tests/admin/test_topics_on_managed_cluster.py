"""A cluster that is not ours: it refuses some settings, and one of its two brokers is dead."""

import subprocess
from pathlib import Path

import pytest
from kafka.admin import ConfigResource, ConfigResourceType

from armstream.admin.topics import create_topics
from armstream.connect.kafka_clients import open_admin
from armstream_schemas import ArmstreamError, Connection
from testkit import topics
from testkit.jars import classpath
from testkit.kafka import Cluster
from testkit.waiting import wait_for
from testkit.workers import run_command

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    classes, source = (
        tmp_path_factory.mktemp("policy"),
        Path(__file__).with_name("ManagedPolicy.java"),
    )
    subprocess.run(["javac", "-cp", classpath(), "-d", classes, source], check=True)
    properties = {"create.topic.policy.class.name": source.stem}
    with Cluster(2, controllers=1, properties=properties, plugins=[classes]) as cluster:
        cluster.kill(1)
        alive = cluster.brokers.split(",")[0]
        admin = topics.admin(Connection(brokers=alive))
        wait_for(lambda: len(admin.list_topics(timeout=30).brokers) == 1, "the death to be noticed")
        yield alive


def test_a_dead_broker_does_not_count_for_the_replication_factor(brokers):
    assert {it.replicas for it in create_topics(Connection(brokers=brokers), 1)} == {1}


def test_topics_are_made_without_the_tuning_that_is_refused_and_with_the_rest(brokers):
    connection = Connection(brokers=brokers, prefix="tuned")
    result = run_command(connection, "topics", "--partitions", 1)
    assert result.returncode == 0
    assert "tuned.state was made without segment.bytes, min.cleanable.dirty.ratio" in result.stderr
    with open_admin(connection) as admin:
        resource = ConfigResource(ConfigResourceType.TOPIC, "tuned.state")
        configs = admin.describe_configs([resource])["topic"]["tuned.state"]
    assert configs["cleanup.policy"]["value"] == "compact"
    assert configs["segment.ms"]["value"] == "60000"


def test_no_topic_is_made_without_the_compaction_that_it_needs(brokers):
    with pytest.raises(ArmstreamError, match=r"no\.experiments: compaction is not allowed"):
        create_topics(Connection(brokers=brokers, prefix="no"), 1)
