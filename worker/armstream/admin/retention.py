"""How long the topics that hold users' data keep it."""

import logging
import time
from collections.abc import Mapping
from contextlib import closing

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType

from armstream.connect.kafka_clients import open_consumer
from armstream.connect.read_topic import offsets_since, read_until
from armstream_schemas import ArmstreamError, Connection
from armstream_schemas.times import duration_ms
from armstream_schemas.topic_layout import KEPT_BY_TIME, FoundTopic, retention_configs

_log = logging.getLogger(__name__)

# A restart or a rebalance must never outlast the retention.
_SHORTEST = "10m"
_SAFE = "1d"
_READ_BY_WORKERS = ("contexts", "rewards", "relay", "updates")


def retention_ms(text: str) -> int:
    try:
        ms = duration_ms(text)
    except ValueError as error:
        raise ArmstreamError(f"retention: {error}") from None
    if ms < duration_ms(_SHORTEST):
        raise ArmstreamError(
            f"retention: {text} could remove input before a worker reads it; give {_SHORTEST} "
            "or more"
        )
    if ms < duration_ms(_SAFE):
        _log.warning("input is lost if the workers stop, or lag, for more than %s", text)
    return ms


def check_nothing_unread(
    admin: KafkaAdminClient, connection: Connection, found: Mapping[str, FoundTopic], ms: int
) -> None:
    """Raise ArmstreamError if that retention would remove a record that no worker has read."""
    names = [getattr(connection.topics, role) for role in _READ_BY_WORKERS]
    shortened = [name for name in names if name in found and _keeps_longer(found[name], ms)]
    partitions = [
        TopicPartition(name, number)
        for name in shortened
        for number in range(found[name].partitions)
    ]
    if not partitions:
        return
    oldest_kept = time.time_ns() // 1_000_000 - ms
    with closing(open_consumer(connection)) as consumer:
        starts = consumer.beginning_offsets(partitions)
        cuts = offsets_since(consumer, partitions, oldest_kept)
        if not (cuts := {at: cut for at, cut in cuts.items() if cut > starts[at]}):
            return
        read = _read_by_workers(admin, connection, list(cuts))
        if not (cuts := {at: cut for at, cut in cuts.items() if cut > read.get(at, 0)}):
            return
        consumer.assign(list(cuts))
        for at in cuts:
            consumer.seek(at, max(read.get(at, 0), starts[at]))
        # The offsets in between may be only the markers of transactions.
        for record in read_until(consumer, cuts, connection):
            if record.timestamp < oldest_kept:
                raise ArmstreamError(
                    f"retention: {record.topic} holds older records that no worker has read, and "
                    "they would be lost; let the workers catch up first, or give a longer one"
                )


def set_retention(admin: KafkaAdminClient, name: str, topic: FoundTopic, ms: int) -> None:
    """Change a topic that exists, unless it is so already."""
    if "delete" not in topic.configs.get("cleanup.policy", "delete"):
        _log.warning("topic %s is compacted, so retention removes nothing from it", name)
        return
    wanted = retention_configs(ms)
    differs = topic.configs.get("retention.ms") != wanted["retention.ms"]
    if differs and (refusal := _alter(admin, name, "retention.ms", wanted["retention.ms"])):
        raise ArmstreamError(f"cannot set the retention of {name}: {refusal}")
    rolls_later = int(topic.configs.get("segment.ms", 0)) > int(wanted["segment.ms"])
    if rolls_later and (refusal := _alter(admin, name, "segment.ms", wanted["segment.ms"])):
        _log.warning("topic %s keeps its segment.ms, so records last longer: %s", name, refusal)


def kept_by_time(connection: Connection) -> list[str]:
    return [getattr(connection.topics, role) for role in KEPT_BY_TIME]


def _keeps_longer(topic: FoundTopic, ms: int) -> bool:
    """Whether the topic now keeps records for longer than this. -1 means for ever."""
    return not 0 <= int(topic.configs.get("retention.ms", -1)) <= ms


def _read_by_workers(
    admin: KafkaAdminClient, connection: Connection, partitions: list[TopicPartition]
) -> dict[TopicPartition, int]:
    group = f"{connection.prefix}.worker"
    try:
        offsets = admin.list_group_offsets({group: partitions})[group]
    except errors.CoordinatorNotAvailableError:
        return {}  # A cluster on which no group has ever been.
    except errors.GroupAuthorizationFailedError:
        raise ArmstreamError(
            f"retention: to see that nothing unread is lost, this user needs the ACL Describe on "
            f"the group {group}"
        ) from None
    return {at: committed.offset for at, committed in offsets.items()}


def _alter(admin: KafkaAdminClient, name: str, key: str, value: str) -> str | None:
    """Change one setting of a topic, and return why the cluster refused, if it did."""
    resource = ConfigResource(ConfigResourceType.TOPIC, name, {key: value})
    result = str(admin.alter_configs([resource], raise_on_unknown=False)["topic"][name])
    if "Authorization" in result:
        return "this user needs the ACL AlterConfigs on it"
    return None if result == "OK" else result
