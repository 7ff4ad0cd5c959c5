"""How every internal record is written: a format byte, then MessagePack. Nothing is pickled."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

import msgspec

from armstream_schemas import ArmstreamError

FORMAT = 1

T = TypeVar("T")

_encode = msgspec.msgpack.Encoder().encode
_PREFIX = bytes([FORMAT])
_ARRAY_32 = b"\xdd"
_UNREADABLE = msgspec.DecodeError, UnicodeDecodeError, RecursionError


def pack(record: msgspec.Struct) -> bytes:
    return _PREFIX + _encode(record)


def check_format(data: bytes) -> None:
    """A record from a later release is an error: skipping it would lose data."""
    if data[:1] > _PREFIX:
        raise ArmstreamError(
            f"a stored record has format {data[0]}, and this release reads up to {FORMAT}: "
            "run the release that wrote it, or a later one"
        )


def unpack(data: bytes, kind: type[T]) -> T:
    check_format(data)
    try:
        record: T = _decoder(kind).decode(memoryview(data)[1:])  # type: ignore[arg-type]
    except _UNREADABLE as error:
        raise ArmstreamError(
            f"a stored record is damaged ({error}): only armstream may write to its internal topics"
        ) from None
    return record


def unpack_all(records: Sequence[bytes], kind: type[T]) -> list[T] | None:
    """A quicker `unpack` for many records. It gives None if any of them cannot be read."""
    # A format byte is also a MessagePack integer, so the records are the items of one array.
    array = b"".join([_ARRAY_32, (2 * len(records)).to_bytes(4), *records])
    try:
        items: list[Any] = _decoder(list[int | kind]).decode(array)  # type: ignore[valid-type]
    except _UNREADABLE:
        return None
    formats, unpacked = items[::2], items[1::2]
    is_sound = formats == [FORMAT] * len(records) and int not in set(map(type, unpacked))
    return unpacked if is_sound else None


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
