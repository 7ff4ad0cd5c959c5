"""Ask the cluster about its topics, and change them."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec

from armstream.connect.kafka_clients import REQUEST_TIMEOUT_MS, Offsets, explained, open_admin
from armstream.connect.network import live_brokers
from armstream_schemas import ArmstreamError, Connection
from armstream_schemas.topic_layout import missing_topics

_COORDINATOR_MOVES = errors.CoordinatorLoadInProgressError, errors.NotCoordinatorError


class Described(NamedTuple):
    """A topic that exists. Brokers before Kafka 2.8 give it no `id`."""

    partitions: list[TopicPartition]
    replicas: int
    id: str | None


class Ends(NamedTuple):
    """Where some topics' committed records ended at a moment, by `time.monotonic`."""

    asked_at: float
    offsets: Offsets
    topic_ids: list[str | None]

    def are_remade_since(self, earlier: "Ends") -> bool:
        """Whether one of the topics was deleted and made again in between."""
        if all(self.topic_ids + earlier.topic_ids):
            return self.topic_ids != earlier.topic_ids
        return any(self.offsets.get(at, 0) < end for at, end in earlier.offsets.items())


class AdminClient:
    """Made by `administering`, which turns the errors of these methods into ArmstreamError."""

    def __init__(self, admin: KafkaAdminClient) -> None:
        self._admin = admin

    def describe(self, names: Iterable[str]) -> dict[str, Described]:
        """Those of the named topics that exist."""
        found = {}
        for topic in self._admin.describe_topics(list(dict.fromkeys(names))):
            name, error = topic["name"], errors.for_code(topic["error_code"])
            if error is errors.NoError:
                listed, id = topic["partitions"], str(topic.get("topic_id") or "").replace("-", "")
                partitions = [TopicPartition(name, number) for number in range(len(listed))]
                replicas = len(listed[0]["replica_nodes"]) if listed else 0
                found[name] = Described(partitions, replicas, id if id.strip("0") else None)
            elif error is not errors.UnknownTopicOrPartitionError:
                raise error(name)
        return found

    def require(self, *names: str) -> dict[str, Described]:
        """Describe topics that must exist, in the order given."""
        found = self.describe(names)
        if missing := [name for name in names if name not in found]:
            raise ArmstreamError(missing_topics(missing))
        return {name: found[name] for name in names}

    def ends(self, *names: str) -> Ends:
        asked_at, topics = time.monotonic(), self.require(*names).values()
        latest = {at: OffsetSpec.LATEST for topic in topics for at in topic.partitions}
        ends = self._admin.list_partition_offsets(latest, "read_committed")
        offsets = {at: end.offset for at, end in ends.items()}
        return Ends(asked_at, offsets, [topic.id for topic in topics])

    def may_read(self, name: str) -> bool:
        [topic] = self._admin.describe_topics([name])
        return not topic["error_code"] and "READ" in (topic.get("authorized_operations") or ())

    def topic_names(self) -> list[str]:
        return list(self._admin.list_topics())

    def live_brokers(self) -> int:
        return live_brokers(self._admin)

    def configs(self, name: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResourceType.TOPIC, name)
        entries = self._admin.describe_configs([resource], config_filter="all")["topic"][name]
        return {key: entry["value"] for key, entry in entries.items()}

    def alter(self, name: str, key: str, value: str) -> str | None:
        """Change one setting of a topic, and return why the cluster refused, if it did."""
        resource = ConfigResource(ConfigResourceType.TOPIC, name, {key: value})
        result = str(self._admin.alter_configs([resource], raise_on_unknown=False)["topic"][name])
        if "Authorization" in result:
            return "this user needs the ACL AlterConfigs on it"
        return None if result == "OK" else result

    def create(
        self,
        name: str,
        partitions: int = -1,
        replicas: int = -1,
        configs: Mapping[str, str] | None = None,
        validate_only: bool = False,
    ) -> str | None:
        """Create a topic, and return why the cluster refused, if it did. -1 is its default."""
        wanted = {"num_partitions": partitions, "replication_factor": replicas}
        answer = self._admin.create_topics(
            {name: {**wanted, "configs": configs or {}}},
            validate_only=validate_only,
            raise_errors=False,
        )
        [result] = answer["topics"]
        error = errors.for_code(result["error_code"])
        # Another run of the same command may have been quicker.
        if error in (errors.NoError, errors.TopicAlreadyExistsError):
            return None
        return str(result["error_message"] or error.description)

    def wait_for(self, names: Iterable[str]) -> None:
        """Wait until topics that were just created can be used."""
        self._admin.wait_for_topics(names, timeout_ms=REQUEST_TIMEOUT_MS)

    def committed(self, group: str, partitions: Iterable[TopicPartition]) -> Offsets | None:
        """A group's offsets, or None if this user may not describe the group."""
        found = self._group_offsets(group, partitions)
        return None if found is None else {at: stored.offset for at, stored in found.items()}

    def note(self, group: str, topic: str) -> str | None:
        """The text beside a group's offset in partition 0, or None if it cannot be seen now."""
        try:
            found = self._group_offsets(group, [TopicPartition(topic, 0)])
        except (errors.TopicAuthorizationFailedError, *_COORDINATOR_MOVES):
            return None
        return (
            None if found is None else "".join(stored.metadata or "" for stored in found.values())
        )

    def _group_offsets(
        self, group: str, partitions: Iterable[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata] | None:
        try:
            return dict(self._admin.list_group_offsets({group: list(partitions)})[group])
        except errors.CoordinatorNotAvailableError:
            return {}  # No group has ever been on this cluster.
        except errors.GroupAuthorizationFailedError:
            return None


@contextmanager
def administering(connection: Connection) -> Iterator[AdminClient]:
    with explained(connection), open_admin(connection) as admin:
        yield AdminClient(admin)


def partitions_of(connection: Connection, *names: str) -> dict[str, list[TopicPartition]]:
    """The partitions of topics that must exist."""
    with administering(connection) as admin:
        return {name: topic.partitions for name, topic in admin.require(*names).items()}
