"""A source as the `experiments` topic stores it, beside the experiments."""

import msgspec

from armstream_schemas.errors import ArmstreamError
from armstream_schemas.source import ContextMapping, RewardMapping, Source

# No UTF-8 has this first byte, so no experiment has such a key.
_PREFIX = b"\xffsource/"


class StoredSource(msgspec.Struct):
    """A definition, and where its reading began. An edit changes only the definition."""

    source: Source
    # Tells this reading of the topic from an earlier one under the same name.
    epoch: int
    # The first offset of each partition. Any other partition is read from its oldest record.
    starts: list[int] = []
    # Tells the topic from a later one of its name, if the broker says.
    topic_id: str | None = None


class UnreadableSource(StoredSource):
    """Stands in for one of a later release, so that it keeps its place and its windows wait.

    Of its `source`, only the topic and the experiments are true.
    """

    problem: str = ""


class _Fed(msgspec.Struct):
    experiments: set[str] = set()
    experiment: str = ""


class _Outline(msgspec.Struct):
    topic: str
    rewards: _Fed | None = None
    contexts: _Fed | None = None


class _StoredOutline(msgspec.Struct):
    source: _Outline
    epoch: int
    starts: list[int] = []
    topic_id: str | None = None


def source_key(name: str) -> bytes:
    return _PREFIX + name.encode()


def source_name(key: bytes | None) -> str | None:
    """None for the key of an experiment."""
    if key and key.startswith(_PREFIX):
        return key.removeprefix(_PREFIX).decode(errors="replace")
    return None


def read_stored_source(name: str, value: bytes) -> StoredSource:
    """It may be an UnreadableSource. Raises ArmstreamError for what is no source of any release."""
    try:
        return msgspec.json.decode(value, type=StoredSource)
    except (ValueError, RecursionError) as error:
        problem = f"{error!s:.300}"
    try:
        return _stand_in(msgspec.json.decode(value, type=_StoredOutline), problem)
    except (ValueError, RecursionError):
        raise ArmstreamError(f"sources.{name}: {problem}") from None


def _stand_in(stored: _StoredOutline, problem: str) -> UnreadableSource:
    topic, rewards, contexts = msgspec.structs.astuple(stored.source)
    if contexts and not rewards:
        source = Source(topic, contexts=ContextMapping(contexts.experiment, id="@"))
    else:
        fed = sorted(rewards.experiments) if rewards else []
        source = Source(topic, rewards=RewardMapping(experiments=fed, id="@", reward=0))
    return UnreadableSource(source, stored.epoch, stored.starts, stored.topic_id, problem)
