"""How the topics must be set up. `armstream topics` and the worker's start-up share these rules."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from armstream_schemas.topics import Topics

# Fields of Topics. Each of these has one partition a slot; `slots` sets the number.
PER_SLOT = ("slots", "relay", "updates", "state", "policies")
# Those that hold users' data until their retention removes it.
KEPT_BY_TIME = ("contexts", "rewards", "decisions", "outcomes", "dead_letters", "relay", "updates")

_COMPACTED = ("experiments", "state", "policies")
_NEVER_COMPACTED = ("relay", "updates")
_SMALL_RECORDS = ("contexts", "rewards", "slots")
_MESSAGE_BYTES = 1_000_000
_KAFKA_MESSAGE_BYTES = 1_048_588
_KAFKA_SEGMENT_MS = 7 * 86_400_000

# Kafka never compacts the open segment, so these roll often. Then their size, and the time to
# restore from them, follow what is pending and not the history.
_EAGER_COMPACTION = {
    "segment.bytes": str(16 * 1024 * 1024),
    "segment.ms": "60000",
    "min.cleanable.dirty.ratio": "0.1",
    "min.compaction.lag.ms": "0",
    "delete.retention.ms": "600000",
}


class FoundTopic(NamedTuple):
    """A topic as the cluster describes it. A setting absent from `configs` is not checked."""

    partitions: int
    configs: Mapping[str, str]


def partitions_for(role: str, slots: int) -> int:
    """How many partitions a new topic gets. `role` is a field of Topics."""
    return 1 if role == "experiments" else slots


def configs_for(role: str) -> dict[str, str]:
    """The settings of a new topic. They leave retention to the cluster."""
    configs = {"cleanup.policy": "compact" if role in _COMPACTED else "delete"}
    if role not in _SMALL_RECORDS:
        configs["max.message.bytes"] = str(_KAFKA_MESSAGE_BYTES)
    if role in ("state", "policies"):
        configs |= _EAGER_COMPACTION
    return configs


def retention_configs(ms: int) -> dict[str, str]:
    """Kafka removes whole segments, so a record may outlive its retention by a segment's time."""
    return {"retention.ms": str(ms), "segment.ms": str(min(ms // 4, _KAFKA_SEGMENT_MS))}


def slot_count(topics: Topics, found: Mapping[str, FoundTopic]) -> int | None:
    """The number of slots, or None before any per-slot topic exists."""
    names = [getattr(topics, role) for role in PER_SLOT]
    # Partitions can be added but never removed, so the least count is the first one.
    return min((found[name].partitions for name in names if name in found), default=None)


def problems(topics: Topics, found: Mapping[str, FoundTopic]) -> list[str]:
    """What is wrong, each in one line with its cure. `found` has existing topics, by full name."""
    lines = []
    if missing := [name for name in topics if name not in found]:
        lines.append(missing_topics(missing))
    return lines + misconfigured(topics, found)


def missing_topics(names: list[str]) -> str:
    # Kafka hides the topics that a user may not describe.
    return (
        f"no topic {', '.join(names)}: check the prefix and this user's ACLs, "
        "or run `armstream topics` to create it"
    )


def misconfigured(topics: Topics, found: Mapping[str, FoundTopic]) -> list[str]:
    """The part of `problems` that creating the missing topics would not cure."""
    lines = [
        f"topic {name} is named for two purposes: give each its own"
        for name in sorted(set(topics))
        if topics.count(name) > 1
    ]
    slots = slot_count(topics, found)
    for role, name in topics._asdict().items():
        if name not in found:
            continue
        if role in PER_SLOT and found[name].partitions != slots:
            lines.append(
                f"topic {name} has {found[name].partitions} partitions, but there are {slots} "
                "slots and their number cannot change: move to a new prefix"
            )
        lines += [f"topic {name} has {it}" for it in _wrong_settings(role, found[name].configs)]
    return lines


def _wrong_settings(role: str, configs: Mapping[str, str]) -> Iterator[str]:
    if policy := configs.get("cleanup.policy"):
        if role in _COMPACTED and policy != "compact":
            yield f"cleanup.policy={policy}, so retention would erase it: set it to compact"
        if role in _NEVER_COMPACTED and policy != "delete":
            yield f"cleanup.policy={policy}, so compaction would drop records: set it to delete"
    size = int(configs.get("max.message.bytes", _MESSAGE_BYTES))
    if role not in _SMALL_RECORDS and size < _MESSAGE_BYTES:
        yield f"max.message.bytes={size}, too small: set it to {_KAFKA_MESSAGE_BYTES}"
