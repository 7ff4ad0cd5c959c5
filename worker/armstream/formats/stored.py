"""How every internal record is written: a format byte, then MessagePack. Nothing is pickled."""

from functools import cache
from typing import Any, TypeVar

import msgspec

from armstream_schemas import ArmstreamError

FORMAT = 1

T = TypeVar("T")

_encode = msgspec.msgpack.Encoder().encode
_PREFIX = bytes([FORMAT])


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
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ArmstreamError(
            f"a stored record is damaged ({error}): only armstream may write to its internal topics"
        ) from None
    return record


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
