"""Decode the records of a topic in one format, with whichever schemas they name."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import islice
from typing import Any
from uuid import UUID

from armstream.formats.records import SCHEMA_HEADER, Record
from armstream.sources.registry import BadSchema, Registry, RegistryDown, SchemaId
from armstream_schemas import Source

# From a record's value to mappings, lists, text, numbers, booleans, None and `values.Wrapped`.
Decode = Callable[[bytes], Any]

# The length of a prefix that names a schema, by its first byte: 0 for a number, and 1 for a GUID.
ID_BYTES = {0: 5, 1: 17}

_MOST_SCHEMAS = 1_000
# An id that the registry does not have is asked for again after this, as it may be imported.
_UNKNOWN_SECONDS = 10
# How many of a topic's other ids are tried, to tell an unknown id from a refused user.
_OTHER_IDS = 4


class Undecodable(Exception):
    """A record cannot be read. The message quotes nothing of it, as a library's might."""


class Decoder:
    """The reader of one source's format, which is a module of `formats`.

    Such a module has `decode`, or else `decoder_for(schema)`.
    """

    def __init__(self, source: Source, registry: Registry) -> None:
        self._format = import_module(f"armstream.sources.formats.{source.format}")
        self._topic = source.topic
        self._registry = registry
        # By prefix: what decodes its records, and until when, by `time.monotonic`.
        self._known: dict[bytes, tuple[Decode, float]] = {}
        # The slots of a worker share a decoder. While one asks the registry, the others wait.
        self._asking = asyncio.Lock()

    async def prepare(self, records: Sequence[Record]) -> tuple[Decode, list[bytes | None]]:
        """What decodes these records, and the bytes to give it for each. Raises RegistryDown."""
        if decode := getattr(self._format, "decode", None):
            return decode, [record.value for record in records]
        values = [_prefixed(record) if record.headers else record.value for record in records]
        prefixes = dict.fromkeys(value[: ID_BYTES.get(value[0], 0)] for value in values if value)
        ids = {prefix: id for prefix in prefixes if (id := _schema_id(prefix)) is not None}
        decoders = {prefix: await self._decoder(prefix, ids) for prefix in ids}

        def decode_prefixed(value: bytes) -> Any:
            size = ID_BYTES.get(value[0], 0)
            return decoders.get(value[:size], _NO_ID)(value[size:])

        return decode_prefixed, values

    async def _decoder(self, prefix: bytes, ids: dict[bytes, SchemaId]) -> Decode:
        if decode := self._remembered(prefix):
            return decode
        async with self._asking:
            if decode := self._remembered(prefix):
                return decode
            read = [known for known, (_, until) in self._known.items() if until == math.inf]
            others = (_schema_id(other) for other in [*read, *ids] if other != prefix)
            try:
                decode = await self._look_up(
                    ids[prefix], list(islice(filter(None, others), _OTHER_IDS))
                )
                self._known[prefix] = decode, math.inf
            except BadSchema as problem:
                decode = _refusing(f"schema {ids[prefix]} {problem}")
                self._known[prefix] = decode, time.monotonic() + _UNKNOWN_SECONDS
            if len(self._known) > _MOST_SCHEMAS:
                del self._known[min(self._known, key=lambda known: self._known[known][1])]
            return decode

    def _remembered(self, prefix: bytes) -> Decode | None:
        decode, until = self._known.get(prefix, (None, 0))
        return decode if time.monotonic() < until else None

    async def _look_up(self, id: SchemaId, others: list[SchemaId]) -> Decode:
        schema = await self._registry.schema(id, self._format.QUERY, self._topic, others)
        if schema.kind != (kind := self._format.SCHEMA_TYPE):
            return _refusing(f"schema {id} is {schema.kind:.20}, not {kind}; {_CHECK_FORMAT}")
        try:
            return self._format.decoder_for(schema)  # type: ignore[no-any-return]
        except RegistryDown:
            raise
        except Exception as error:
            return _refusing(f"schema {id} cannot be used: {error!s:.200}")


def _prefixed(record: Record) -> bytes | None:
    """The value after its schema's header, which holds what would otherwise be its prefix."""
    return record.value and (dict(record.headers or ()).get(SCHEMA_HEADER) or b"") + record.value


def _schema_id(prefix: bytes) -> SchemaId | None:
    if not prefix or len(prefix) < ID_BYTES[prefix[0]]:
        return None
    if prefix[0]:
        return UUID(bytes=prefix[1:])
    return number if (number := int.from_bytes(prefix[1:], signed=True)) >= 0 else None


def _refusing(problem: str) -> Decode:
    def refuse(_: bytes) -> None:
        raise Undecodable(problem)

    return refuse


_CHECK_FORMAT = "check the source's format"
_NO_ID = _refusing(f"neither its first bytes nor a header name a schema; {_CHECK_FORMAT}")
