"""How long the topics that hold users' data keep it."""

import logging
import time
from collections.abc import Mapping

from armstream.connect.admin_client import AdminClient
from armstream.connect.read_topic import reading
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
    admin: AdminClient, connection: Connection, found: Mapping[str, FoundTopic], ms: int
) -> None:
    """Raise ArmstreamError if that retention would remove a record that no worker has read."""
    names = [getattr(connection.topics, role) for role in _READ_BY_WORKERS]
    shortened = [name for name in names if name in found and _keeps_longer(found[name], ms)]
    if not shortened:
        return
    partitions = [at for topic in admin.describe(shortened).values() for at in topic.partitions]
    oldest_kept = time.time_ns() // 1_000_000 - ms
    with reading(connection) as reader:
        starts = reader.starts(partitions)
        cuts = reader.offsets_since(partitions, oldest_kept)
        if not (cuts := {at: cut for at, cut in cuts.items() if cut > starts[at]}):
            return
        group = f"{connection.prefix}.worker"
        if (read := admin.committed(group, cuts)) is None:
            raise ArmstreamError(
                "retention: to see that nothing unread is lost, this user needs the ACL Describe "
                f"on the group {group}"
            )
        if not (cuts := {at: cut for at, cut in cuts.items() if cut > read.get(at, 0)}):
            return
        reader.start_at({at: max(read.get(at, 0), starts[at]) for at in cuts})
        # The offsets in between may be only the markers of transactions.
        for record in reader.read_until(cuts):
            if record.timestamp < oldest_kept:
                raise ArmstreamError(
                    f"retention: {record.topic} holds older records that no worker has read, and "
                    "they would be lost; let the workers catch up first, or give a longer one"
                )


def set_retention(admin: AdminClient, name: str, topic: FoundTopic, ms: int) -> None:
    """Change a topic that exists, unless it is so already."""
    if "delete" not in topic.configs.get("cleanup.policy", "delete"):
        _log.warning("topic %s is compacted, so retention removes nothing from it", name)
        return
    wanted = retention_configs(ms)
    differs = topic.configs.get("retention.ms") != wanted["retention.ms"]
    if differs and (refusal := admin.alter(name, "retention.ms", wanted["retention.ms"])):
        raise ArmstreamError(f"cannot set the retention of {name}: {refusal}")
    rolls_later = int(topic.configs.get("segment.ms", 0)) > int(wanted["segment.ms"])
    if rolls_later and (refusal := admin.alter(name, "segment.ms", wanted["segment.ms"])):
        _log.warning("topic %s keeps its segment.ms, so records last longer: %s", name, refusal)


def kept_by_time(connection: Connection) -> list[str]:
    return [getattr(connection.topics, role) for role in KEPT_BY_TIME]


def _keeps_longer(topic: FoundTopic, ms: int) -> bool:
    """Whether the topic now keeps records for longer than this. -1 means for ever."""
    return not 0 <= int(topic.configs.get("retention.ms", -1)) <= ms
