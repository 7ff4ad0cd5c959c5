"""Create the topics, and check those that exist."""

from typing import NamedTuple

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource, ConfigResourceType

from armstream_producers.kafka_clients import REQUEST_TIMEOUT_MS, describe, explained, open_admin
from armstream_schemas import ArmstreamError, Connection, Topics, topic_layout
from armstream_schemas.topic_layout import FoundTopic

DEFAULT_SLOTS = 4
_SAFE_REPLICAS = 3


class TopicReport(NamedTuple):
    name: str
    partitions: int
    replicas: int
    created: bool


def create_topics(
    connection: Connection,
    partitions: int | None = None,
    replication_factor: int | None = None,
    min_isr: int | None = None,
) -> list[TopicReport]:
    """Create the missing topics. Raises ArmstreamError, and creates none, if one is unfit.

    `partitions` is the number of slots: by default the one already in use, or else 4. New topics
    get three replicas (fewer on a smaller cluster), and with three or more, a minimum ISR of 2.
    """
    topics = connection.topics
    with explained(connection), open_admin(connection) as admin:
        found = _find(admin, topics)
        if wrong := topic_layout.misconfigured(topics, found):
            raise ArmstreamError("; ".join(wrong))
        slots = _slots(partitions, topic_layout.slot_count(topics, found))
        missing = {role: name for role, name in topics._asdict().items() if name not in found}
        if missing:
            _create(admin, missing, slots, *_replication(admin, replication_factor, min_isr))
        described = describe(admin, topics)
    return [
        TopicReport(name, len(it), len(it[0]["replica_nodes"]), created=name not in found)
        for name, it in sorted(described.items(), key=lambda item: topics.index(item[0]))
    ]


def _find(admin: KafkaAdminClient, topics: Topics) -> dict[str, FoundTopic]:
    described = describe(admin, topics)
    if not described:
        return {}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in described]
    configs = admin.describe_configs(resources, config_filter="all")["topic"]
    return {
        name: FoundTopic(len(it), {key: entry["value"] for key, entry in configs[name].items()})
        for name, it in described.items()
    }


def _slots(wanted: int | None, in_use: int | None) -> int:
    if wanted and in_use and wanted != in_use:
        raise ArmstreamError(
            f"these topics were made with {in_use} partitions, and the number of slots cannot "
            f"change: ask for {in_use}, or use a new prefix for {wanted}"
        )
    return wanted or in_use or DEFAULT_SLOTS


def _replication(
    admin: KafkaAdminClient, replicas: int | None, min_isr: int | None
) -> tuple[int, dict[str, str]]:
    replicas = replicas or min(_SAFE_REPLICAS, len(admin.describe_cluster()["brokers"]))
    if min_isr is None:
        return replicas, {"min.insync.replicas": "2"} if replicas >= _SAFE_REPLICAS else {}
    if min_isr > replicas:
        raise ArmstreamError(
            f"a minimum ISR of {min_isr} is more than the replication factor, {replicas}"
        )
    return replicas, {"min.insync.replicas": str(min_isr)}


def _create(
    admin: KafkaAdminClient,
    names: dict[str, str],
    slots: int,
    replicas: int,
    configs: dict[str, str],
) -> None:
    wanted = {
        name: {
            "num_partitions": topic_layout.partitions_for(role, slots),
            "replication_factor": replicas,
            "configs": topic_layout.configs_for(role) | configs,
        }
        for role, name in names.items()
    }
    for topic in admin.create_topics(wanted, raise_errors=False)["topics"]:
        error = errors.for_code(topic["error_code"])
        # Another run of this command may have been quicker.
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            cause = topic["error_message"] or error.description
            raise ArmstreamError(f"cannot create topic {topic['name']}: {cause}")
    admin.wait_for_topics(wanted, timeout_ms=REQUEST_TIMEOUT_MS)
