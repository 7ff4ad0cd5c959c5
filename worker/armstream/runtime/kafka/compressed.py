"""Read a record batch as a stream, so that one which expands to gigabytes needs little memory.

The layout is at https://kafka.apache.org/documentation/#recordbatch.
"""

import gzip
import struct
from collections.abc import Callable, Iterator
from io import BufferedReader, BytesIO
from typing import IO, Any

import lz4.frame  # type: ignore[import-untyped]
import zstandard
from aiokafka.codec import snappy_decode

from armstream.formats.experiments import HEADERS
from armstream.formats.records import SCHEMA_HEADER, Headers, Record
from armstream.runtime.transport import Partition

# A key or a value is cut to this. That is far over the size of any record that can be used.
FIELD_BYTES = 8 * 1024 * 1024
KEPT_HEADERS = {*HEADERS, SCHEMA_HEADER}

_WHOLE_BYTES = 2 * 1024 * 1024
_SKIP_BYTES = 1024 * 1024
# The first offset, the attributes, the first and the greatest timestamp, and the count of records.
_HEADER = struct.Struct(">q13xh4xqq14xi")
_LENGTH_AT, _AFTER_LENGTH, FORMAT_AT, _CODEC_AT = 8, 12, 16, 22
_CODEC_BITS, _BROKERS_TIME_BIT = 0b111, 0b1000

_CODECS: list[Callable[[BytesIO], Any]] = [
    lambda data: data,
    gzip.open,
    # Snappy cannot be streamed, and cannot expand more than 22 times.
    lambda data: BytesIO(snappy_decode(data.getvalue())),
    lz4.frame.open,
    lambda data: BufferedReader(
        zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
    ),
]


def is_compressed(batch: memoryview) -> bool:
    """The formats before Kafka 0.11 have another layout, and are left to aiokafka."""
    return batch[FORMAT_AT] >= 2 and bool(batch[_CODEC_AT] & _CODEC_BITS)


def expand_whole(batch: memoryview) -> bytes | None:
    """The same batch without compression, or None if that is large. Its checksum is stale."""
    body = _open(batch).read(_WHOLE_BYTES)
    if len(body) == _WHOLE_BYTES:
        return None
    header = bytearray(batch[: _HEADER.size])
    header[_CODEC_AT] &= ~_CODEC_BITS
    struct.pack_into(">i", header, _LENGTH_AT, len(header) + len(body) - _AFTER_LENGTH)
    return bytes(header) + body


def stream_records(
    at: Partition, batch: memoryview, *, with_headers: bool = False
) -> Iterator[tuple[list[Record], int]]:
    """Each record by itself, with its size. Only the KEPT_HEADERS can be asked for."""
    first_offset, attributes, first_time, last_time, count = _HEADER.unpack_from(batch)
    stream = _open(batch)
    for _ in range(count):
        size = _number(stream)
        end = stream.tell() + size
        stream.read(1)  # Attributes, which are unused.
        timestamp, offset = first_time + _number(stream), first_offset + _number(stream)
        key, value = _field(stream), _field(stream)
        headers = _headers(stream) if with_headers else None
        _skip(stream, end - stream.tell())
        if attributes & _BROKERS_TIME_BIT:
            timestamp = last_time
        yield [Record(*at, offset, timestamp, key, value, headers=headers)], size


def _open(batch: memoryview) -> IO[bytes]:
    stream: IO[bytes] = _CODECS[batch[_CODEC_AT] & _CODEC_BITS](BytesIO(batch[_HEADER.size :]))
    return stream


def _number(stream: IO[bytes]) -> int:
    """A zigzag varint."""
    value = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
    value |= byte << shift
    return (value >> 1) ^ -(value & 1)


def _field(stream: IO[bytes]) -> bytes | None:
    if (size := _number(stream)) < 0:
        return None
    kept = stream.read(min(size, FIELD_BYTES))
    _skip(stream, size - len(kept))
    return kept


def _headers(stream: IO[bytes]) -> Headers:
    """If a key comes twice, the last one counts."""
    found = {}
    for _ in range(_number(stream)):
        key, value = (_field(stream) or b"").decode(errors="replace"), _field(stream)
        if key in KEPT_HEADERS:
            found[key] = value
    return list(found.items())


def _skip(stream: IO[bytes], size: int) -> None:
    for start in range(0, size, _SKIP_BYTES):
        stream.read(min(_SKIP_BYTES, size - start))
