"""What some records would become, for `armstream apply --dry-run`."""

import asyncio
from typing import Any

import msgspec

from armstream.formats.records import Record, Refused
from armstream.sources.mapping import Mapper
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
    settings: SourceSettings, name: str, source: Source, records: list[Record], oldest: int = 0
) -> tuple[list[Preview], list[str]]:
    """Each record's fate, and the mapper's warnings. Raises RegistryDown."""
    registry = Registry(settings)
    mapper = Mapper(name, source, registry)
    with asyncio.Runner() as runner:
        try:
            mapped = runner.run(mapper.map(records, oldest))
        finally:
            runner.run(registry.close())
    previews = [
        Preview(
            record.partition,
            record.offset,
            msgspec.json.decode(result) if isinstance(result, bytes) else None,
            result.detail if isinstance(result, Refused) else None,
        )
        for record, result in zip(records, mapped, strict=True)
    ]
    return previews, sorted(mapper.warnings)
