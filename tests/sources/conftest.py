import json

import pytest

from armstream.formats.records import Record
from armstream.sources import registry as client
from armstream.sources.preview import preview
from armstream.sources.settings import SourceSettings
from armstream_schemas.source_file import parse_source
from testkit.schema_registry import SchemaRegistry


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(client, "_SECONDS_BETWEEN_REQUESTS", 0)
    with SchemaRegistry() as registry:
        yield registry


@pytest.fixture
def mapped():
    """Maps values with a source. Each becomes an event, a dead letter's detail, or None.

    A value may come in a tuple with its headers.
    """

    def mapped(values, settings=(), written=0, **definition):
        if "rewards" in definition:
            definition["rewards"] = {"experiments": ["e"], **definition["rewards"]}
        source = parse_source("orders", {"topic": "t", **definition})
        records = [as_record(value, written) for value in values]
        results, mapped.warnings = preview(
            SourceSettings(**dict(settings)), "orders", source, records
        )
        return [result.event or result.dead_letter for result in results]

    return mapped


def as_record(given, written):
    value, headers = given if isinstance(given, tuple) else (given, None)
    value = json.dumps(value).encode() if isinstance(value, dict) else value
    return Record("t", 0, 0, written, None, value, headers=headers)
