"""The demo's Kafka: librdkafka's mock cluster in this process, or the user's own cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

from armstream_producers.admin import create_topics
from armstream_schemas import Connection

_PREFIX = "armstream-demo"


@contextmanager
def demo_cluster(given: Connection) -> Iterator[Connection]:
    """A connection whose topics exist. Its prefix keeps the demo apart from any real workers."""
    prefix = given.prefix if "prefix" in given.model_fields_set else _PREFIX
    if is_embedded(given):
        with _embedded(prefix) as connection:
            yield connection
    else:
        connection = given.model_copy(update={"prefix": prefix})
        create_topics(connection)
        yield connection


def is_embedded(given: Connection) -> bool:
    return "brokers" not in given.model_fields_set


@contextmanager
def _embedded(prefix: str) -> Iterator[Connection]:
    # The cluster lives as long as the client that asked for it.
    with Producer({"test.mock.num.brokers": 1, "log_level": 0}) as owner:
        [broker] = owner.list_topics(timeout=30).brokers.values()
        # Not validated, so that no ARMSTREAM_ variable meant for a real cluster applies. The mock
        # rewrites batches without mending their checksums, and lists versions that it cannot speak.
        connection = Connection.model_construct(
            brokers=f"{broker.host}:{broker.port}",
            prefix=prefix,
            check_crcs=False,
            check_workers=False,  # it hangs up when asked who is in a group
            api_version="2.3",
        )
        for topic in connection.topics:
            owner.list_topics(topic, timeout=30)  # asking about a topic creates it
        yield connection
