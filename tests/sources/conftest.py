import asyncio
import json

import pytest

from armstream.sources.mapping import Mapper
from armstream.sources.registry import Registry
from armstream.sources.settings import SourceSettings
from armstream_schemas.source_file import parse_source
from testkit.schema_registry import SchemaRegistry


@pytest.fixture
def registry():
    with SchemaRegistry() as registry:
        yield registry


@pytest.fixture
def mapped():
    """Maps values with a source. Each becomes an event, a dead letter's detail, or None."""

    async def run(values, settings, definition):
        registry = Registry(SourceSettings(**settings))
        source = parse_source("orders", {"topic": "t", **definition})
        try:
            return await Mapper("orders", source, registry).map(values)
        finally:
            await registry.close()

    def mapped(values, settings=(), **definition):
        if "rewards" in definition:
            definition["rewards"] = {"experiments": ["e"], **definition["rewards"]}
        values = [json.dumps(it).encode() if isinstance(it, dict) else it for it in values]
        results = asyncio.run(run(values, dict(settings), definition))
        return [json.loads(it) if isinstance(it, bytes) else it and it.detail for it in results]

    return mapped
