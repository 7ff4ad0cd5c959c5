"""Decode the values of a topic in one format, with whichever schemas they name."""

import asyncio
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from armstream.sources.registry import BadSchema, Registry, RegistryDown
from armstream_schemas.source import Format

# From a record's value to plain values: mappings, lists, text, numbers, booleans and None.
Decode = Callable[[bytes], Any]

# A zero, and the schema's id in four bytes.
PREFIX_BYTES = 5

_MOST_SCHEMAS = 1_000
_LOOKUPS_AT_ONCE = 8


class Undecodable(Exception):
    """Its message quotes nothing of the record, as a library's might."""


class Decoder:
    """A format is a module of `formats`. It has `decode`, or else `decoder_for(schema)`."""

    def __init__(self, format: Format, registry: Registry) -> None:
        self._format = import_module(f"armstream.sources.formats.{format}")
        self._registry = registry
        self._by_prefix: dict[bytes, Decode] = {}

    async def prepare(self, values: Iterable[bytes | None]) -> Decode:
        """What decodes these values. Raises RegistryDown.

        An unknown id is asked for once in each call, as it may have been registered since the last.
        """
        if decode := getattr(self._format, "decode", None):
            return decode  # type: ignore[no-any-return]
        prefixes = {value[:PREFIX_BYTES] for value in values if value}
        known = {it: self._by_prefix[it] for it in prefixes if it in self._by_prefix}
        new = list(prefixes - known.keys())
        for start in range(0, len(new), _LOOKUPS_AT_ONCE):
            some = new[start : start + _LOOKUPS_AT_ONCE]
            found = await asyncio.gather(*map(self._look_up, some))
            known.update(zip(some, found, strict=True))
        return lambda value: known[value[:PREFIX_BYTES]](value[PREFIX_BYTES:])

    async def _look_up(self, prefix: bytes) -> Decode:
        id, kind = int.from_bytes(prefix[1:], signed=True), self._format.SCHEMA_TYPE
        if len(prefix) < PREFIX_BYTES or prefix[0] != 0 or id < 0:
            fault = "it does not begin with a schema's id, and one in a header is not read"
            return _refusing(f"{fault}; check the source's format")
        try:
            schema = await self._registry.schema(id, self._format.QUERY)
            if schema.kind != kind:
                raise BadSchema(f"is {schema.kind:.20}, not {kind}; check the source's format")
        except BadSchema as problem:
            return _refusing(f"schema {id} {problem}")
        decode: Decode
        try:
            decode = self._format.decoder_for(schema)
        except RegistryDown:
            raise
        except Exception as error:
            decode = _refusing(f"schema {id} cannot be used: {error!s:.200}")
        if len(self._by_prefix) >= _MOST_SCHEMAS:
            del self._by_prefix[next(iter(self._by_prefix))]
        self._by_prefix[prefix] = decode
        return decode


def _refusing(problem: str) -> Decode:
    def refuse(_: bytes) -> None:
        raise Undecodable(problem)

    return refuse
