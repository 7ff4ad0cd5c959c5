"""Checks before the worker starts. Each failure names its cause and its cure."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from armstream.runtime.kafka.cluster import OUTAGE, Cluster, connect, raise_if_denied
from armstream.runtime.kafka.login import Unreachable
from armstream.runtime.observe import logs
from armstream_schemas import ArmstreamError, Connection, topic_layout


async def check_topics(connection: Connection) -> int:
    """Return the number of slots, or raise ArmstreamError."""
    topics = connection.topics
    async with connect(connection, topics) as cluster:
        need_topics(cluster, topics)
        configs = await cluster.configs(topics)
        if unchecked := [name for name in (topics.state, topics.policies) if name not in configs]:
            logs.warning("cannot check that these topics are compacted", topics=unchecked)
        found = {
            name: topic_layout.FoundTopic(len(cluster.partitions(name)), configs.get(name, {}))
            for name in topics
        }
    if problems := topic_layout.misconfigured(topics, found):
        raise ArmstreamError("; ".join(problems))
    return found[topics.slots].partitions


def need_topics(cluster: Cluster, names: Iterable[str]) -> None:
    existing = cluster.client.cluster.topics()
    if missing := [name for name in names if name not in existing]:
        raise ArmstreamError(topic_layout.missing_topics(missing))


@contextmanager
def user_errors(connection: Connection) -> Iterator[None]:
    """Turn a failure to talk to Kafka into one line."""
    try:
        yield
    except Unreachable as error:
        raise ArmstreamError(error.args[0]) from None
    except OUTAGE as error:
        raise_if_denied(error)
        cause = str(error) or "no answer in time"
        raise ArmstreamError(f"cannot use Kafka at {connection.brokers}: {cause}") from None
