"""After a rollback, the commands meet a source that a later release wrote."""

import json

import pytest

from armstream.admin import sources
from armstream.decide.catalog import Catalog
from armstream_schemas import Connection
from armstream_schemas.source_file import parse_source
from armstream_schemas.stored_source import StoredSource, source_key

CARTS = {"topic": "shop", "contexts": {"experiment": "e", "id": "id"}}


@pytest.fixture
def published(monkeypatch):
    later = {"source": CARTS | {"later": 1}, "epoch": 5, "starts": [9], "topic_id": "t"}
    catalog, published = Catalog(), []
    catalog.apply(b"e", b'{"arms": ["a", "b"]}')
    catalog.apply(source_key("carts"), json.dumps(later).encode())

    def make_change(_, plan, dry_run=False):
        result, writes = plan(catalog)
        published.extend(writes)
        return result

    monkeypatch.setattr(sources, "read_catalog", lambda _: catalog)
    monkeypatch.setattr(sources, "make_change", make_change)
    monkeypatch.setattr(sources, "_describe", lambda *_: ([], "t"))
    return published


def test_applied_again_it_keeps_its_place(published):
    [change] = sources.apply_sources(Connection(), {"carts": CARTS})
    assert (change.action, len(published)) == ("update", 1)
    assert change.stored == StoredSource(parse_source("carts", CARTS), 5, [9], "t")


def test_it_is_not_shown_as_a_definition_but_can_be_deleted(published):
    assert sources.read_sources(Connection()) == {}
    sources.delete_sources(Connection(), ["carts"])
    assert published == [sources.Write(source_key("carts"))]
