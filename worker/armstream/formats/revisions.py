"""An experiment's history as the `experiments` topic stores it.

Every client reads that topic when it starts. So a history is one compressed record, which only
those who show it or add to it open.
"""

from typing import NamedTuple

import msgspec
import zstandard

from armstream.formats.records import Headers
from armstream.formats.stored import pack, unpack
from armstream_schemas import ArmstreamError, limits

# No UTF-8 has this first byte, so no experiment has such a key.
HISTORY_KEY = b"\xffhistory/"
# On an experiment's own record, this holds the Revision that wrote it, as JSON.
REVISION_HEADER = "armstream-revision"


class Revision(msgspec.Struct):
    """One entry of an experiment's history. `changes` says what changed, a line for each.

    A stop by a guard changes no definition, so it has no `version` and no `author`. What another
    program changed has no `author` either. `time` is in Unix ms. It is null only for such a
    program's deletion, once Kafka has forgotten that.
    """

    version: int | None
    time: int | None
    action: str
    author: str | None = None
    message: str | None = None
    changes: list[str] = []


class KeptRevision(msgspec.Struct, omit_defaults=True):
    """A revision, with the value and the headers of the definition that it left in force."""

    revision: Revision
    value: bytes | None = None
    headers: Headers | None = None
    # For a deletion, the time of the record that it removes.
    removes: int | None = None


class _StoredHistory(msgspec.Struct):
    entries: list[KeptRevision]


class Stamp(NamedTuple):
    """What a history needs to know of a name's latest record."""

    time: int | None
    revision_header: bytes | None


def pack_history(history: list[KeptRevision]) -> bytes:
    """The record's value. It leaves out the oldest revisions that do not fit the limits."""
    kept = history[-limits.HISTORY_ENTRIES :]
    while len(kept) > 1 and sum(len(entry.value or b"") for entry in kept) > limits.HISTORY_BYTES:
        del kept[0]
    while True:
        packed = zstandard.compress(pack(_StoredHistory(kept)))
        if len(packed) <= limits.PACKED_HISTORY_BYTES:
            return packed
        del kept[: max(len(kept) // 10, 1)]


def unpack_history(value: bytes) -> list[KeptRevision]:
    """The revisions, the oldest first. Raises ArmstreamError."""
    try:
        return unpack(zstandard.decompress(value), _StoredHistory).entries
    except zstandard.ZstdError as error:
        raise ArmstreamError(str(error)) from None
