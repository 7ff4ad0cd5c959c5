"""A source as the `experiments` topic stores it, beside the experiments."""

import msgspec

from armstream_schemas.errors import ArmstreamError
from armstream_schemas.source import Source

# No UTF-8 has this first byte, so no experiment has such a key. Release 0.1.0 passes over it.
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


def source_key(name: str) -> bytes:
    return _PREFIX + name.encode()


def source_name(key: bytes | None) -> str | None:
    """None for the key of an experiment."""
    if key and key.startswith(_PREFIX):
        return key.removeprefix(_PREFIX).decode(errors="replace")
    return None


def read_stored_source(name: str, value: bytes) -> StoredSource:
    try:
        return msgspec.json.decode(value, type=StoredSource)
    except (ValueError, RecursionError) as error:
        raise ArmstreamError(f"sources.{name}: {error}") from None
