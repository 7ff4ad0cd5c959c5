"""What some records would become, for `armstream apply --dry-run`."""

import asyncio
from typing import Any

import msgspec

from armstream.formats.records import Refused
from armstream.sources.mapping import Mapped, Mapper
from armstream.sources.registry import Registry
from armstream.sources.settings import SourceSettings
from armstream_schemas import Source


class Preview(msgspec.Struct, omit_defaults=True):
    """One record. With neither an event nor a dead letter, it is filtered out."""

    partition: int
    offset: int
    event: dict[str, Any] | None = None
    dead_letter: str | None = None


def preview(
    settings: SourceSettings, name: str, source: Source, records: list[Any]
) -> list[Preview]:
    """`records` are kafka-python's. Raises RegistryDown."""
    mapped = asyncio.run(_map(settings, name, source, [it.value for it in records]))
    return [
        Preview(
            record.partition,
            record.offset,
            msgspec.json.decode(it) if isinstance(it, bytes) else None,
            it.detail if isinstance(it, Refused) else None,
        )
        for record, it in zip(records, mapped, strict=True)
    ]


async def _map(
    settings: SourceSettings, name: str, source: Source, values: list[bytes | None]
) -> list[Mapped]:
    registry = Registry(settings)
    try:
        return await Mapper(name, source, registry).map(values)
    finally:
        await registry.close()
