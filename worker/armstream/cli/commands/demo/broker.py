"""The demo's Kafka: librdkafka's mock cluster in this process, or the user's own cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from armstream.admin.topics import DEFAULT_SLOTS, create_topics
from armstream.cli.commands.demo.mock_cluster import mock_cluster
from armstream.connect.admin_client import administering
from armstream_schemas import ArmstreamError, Connection

_PREFIX = "armstream-demo"


@contextmanager
def demo_cluster(
    given: Connection, other_topics: Sequence[str] = (), embedded_slots: int = DEFAULT_SLOTS
) -> Iterator[Connection]:
    """A connection whose topics exist. Its prefix keeps the demo apart from any real workers."""
    prefix = given.prefix if "prefix" in given.model_fields_set else _PREFIX
    if is_embedded(given):
        # Not validated, so that no ARMSTREAM_ variable meant for a real cluster applies. The mock
        # rewrites batches without mending their checksums, and lists versions that it cannot speak.
        connection = Connection.model_construct(prefix=prefix, check_crcs=False, api_version="2.3")
        topics = dict.fromkeys([*connection.topics, *other_topics], embedded_slots)
        with mock_cluster(topics) as address:
            yield connection.model_copy(update={"brokers": address})
    else:
        connection = given.model_copy(update={"prefix": prefix})
        create_topics(connection)
        if other_topics:
            _create_missing(connection, other_topics)
        yield connection


def is_embedded(given: Connection) -> bool:
    return "brokers" not in given.model_fields_set


def apart(given: Connection) -> Connection:
    """Shares no topic with `given`, whose live experiments may have the names of a user's file."""
    topics = {name: None for name in Connection.model_fields if name.endswith("_topic")}
    return given.model_copy(update={"prefix": f"{given.prefix}-demo", **topics})


def _create_missing(connection: Connection, topics: Sequence[str]) -> None:
    with administering(connection) as admin:
        if missing := set(topics) - admin.describe(topics).keys():
            for name in missing:
                if refusal := admin.create(name):
                    raise ArmstreamError(f"cannot create topic {name}: {refusal}")
            admin.wait_for(missing)
