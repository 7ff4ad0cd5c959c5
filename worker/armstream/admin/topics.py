"""Create the topics, and check those that exist."""

import logging
from typing import NamedTuple

from armstream.admin.retention import (
    check_nothing_unread,
    kept_by_time,
    retention_ms,
    set_retention,
)
from armstream.connect.admin_client import AdminClient, administering
from armstream_schemas import ArmstreamError, Connection, Topics, topic_layout
from armstream_schemas.topic_layout import FoundTopic

DEFAULT_SLOTS = 4
_SAFE_REPLICAS = 3

_log = logging.getLogger(__name__)


class TopicReport(NamedTuple):
    name: str
    partitions: int
    replicas: int
    created: bool


class _NewTopic(NamedTuple):
    partitions: int
    replicas: int
    needed: dict[str, str]
    optional: dict[str, str]


def create_topics(
    connection: Connection,
    partitions: int | None = None,
    replication_factor: int | None = None,
    min_isr: int | None = None,
    retention: str | None = None,
) -> list[TopicReport]:
    """Create the missing topics. Raises ArmstreamError, and creates none, if one is unfit.

    `partitions` is the number of slots: by default the one already in use, or else 4. New topics
    get three replicas (fewer if fewer brokers are up), and with three or more, a minimum ISR of 2.
    `retention`, a duration, is set on the topics that are kept by time, whether new or not.
    """
    topics = connection.topics
    keep_ms = None if retention is None else retention_ms(retention)
    with administering(connection) as admin:
        found = _find_and_check(admin, topics)
        slots = _slots(partitions, topic_layout.slot_count(topics, found))
        if keep_ms:
            check_nothing_unread(admin, connection, found, keep_ms)
        missing = {role: name for role, name in topics._asdict().items() if name not in found}
        if missing:
            replicas = replication_factor or min(_SAFE_REPLICAS, admin.live_brokers())
            as_planned = [
                _create(admin, name, _plan(role, slots, replicas, min_isr, keep_ms))
                for role, name in missing.items()
            ]
            admin.wait_for(missing.values())
            if not all(as_planned):
                # The cluster's own value of a setting that it refused may be unfit.
                _find_and_check(admin, topics)
        for name in kept_by_time(connection):
            if keep_ms and name in found:
                set_retention(admin, name, found[name], keep_ms)
        described = admin.describe(topics)
    return [
        TopicReport(name, len(topic.partitions), topic.replicas, created=name not in found)
        for name, topic in sorted(described.items(), key=lambda item: topics.index(item[0]))
    ]


def _find_and_check(admin: AdminClient, topics: Topics) -> dict[str, FoundTopic]:
    found = {
        name: FoundTopic(len(topic.partitions), admin.configs(name))
        for name, topic in admin.describe(topics).items()
    }
    if wrong := topic_layout.misconfigured(topics, found):
        raise ArmstreamError("; ".join(wrong))
    return found


def _slots(wanted: int | None, in_use: int | None) -> int:
    if wanted and in_use and wanted != in_use:
        raise ArmstreamError(
            f"these topics were made with {in_use} partitions, and the number of slots cannot "
            f"change: ask for {in_use}, or use a new prefix for {wanted}"
        )
    return wanted or in_use or DEFAULT_SLOTS


def _plan(
    role: str, slots: int, replicas: int, min_isr: int | None, keep_ms: int | None
) -> _NewTopic:
    optional = topic_layout.configs_for(role)
    needed = {"cleanup.policy": optional.pop("cleanup.policy")}
    if keep_ms and role in topic_layout.KEPT_BY_TIME:
        optional |= topic_layout.retention_configs(keep_ms)
        needed["retention.ms"] = optional.pop("retention.ms")
    if min_isr is None:
        optional |= {"min.insync.replicas": "2"} if replicas >= _SAFE_REPLICAS else {}
    elif min_isr <= replicas:
        needed["min.insync.replicas"] = str(min_isr)
    else:
        raise ArmstreamError(
            f"a minimum ISR of {min_isr} is more than the replication factor, {replicas}"
        )
    return _NewTopic(topic_layout.partitions_for(role, slots), replicas, needed, optional)


def _create(admin: AdminClient, name: str, topic: _NewTopic) -> bool:
    """Go on without optional settings that the cluster refuses, and return whether it took all."""

    def refusal(optional: dict[str, str], validate_only: bool = False) -> str | None:
        configs = topic.needed | optional
        return admin.create(name, topic.partitions, topic.replicas, configs, validate_only)

    if not (first_refusal := refusal(topic.optional)):
        return True
    allowed = {
        key: value
        for key, value in topic.optional.items()
        if not refusal({key: value}, validate_only=True)
    }
    if cause := refusal(allowed):
        raise ArmstreamError(f"cannot create topic {name}: {cause}")
    left_out = ", ".join(key for key in topic.optional if key not in allowed)
    _log.warning("topic %s was made without %s: %s", name, left_out, first_refusal)
    return False
