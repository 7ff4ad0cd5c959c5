"""After a rollback, the commands meet a source that a later release wrote."""

import json
from types import SimpleNamespace

import pytest

from armstream.admin import sources
from armstream_schemas import Connection, parse_experiment
from armstream_schemas.source_file import parse_source
from armstream_schemas.stored_source import StoredSource, source_key

CARTS = {"topic": "shop", "contexts": {"experiment": "e", "id": "id"}}


@pytest.fixture
def published(monkeypatch):
    later = {"source": CARTS | {"later": 1}, "epoch": 5, "starts": [9], "topic_id": "t"}
    records = [SimpleNamespace(key=source_key("carts"), value=json.dumps(later).encode())]
    experiments, published = {"e": parse_experiment("e", {"arms": ["a", "b"]})}, []
    monkeypatch.setattr(sources, "read_records", lambda _: records)
    monkeypatch.setattr(sources, "read_experiments", lambda _: experiments)
    monkeypatch.setattr(sources, "_describe", lambda *_: ([], "t"))
    monkeypatch.setattr(sources, "publish", lambda _, sent: published.extend(sent))
    return published


def test_applied_again_it_keeps_its_place(published):
    [change] = sources.apply_sources(Connection(), {"carts": CARTS})
    assert (change.action, len(published)) == ("update", 1)
    assert change.stored == StoredSource(parse_source("carts", CARTS), 5, [9], "t")


def test_it_is_not_shown_as_a_definition_but_can_be_deleted(published):
    assert sources.read_sources(Connection()) == {}
    sources.delete_sources(Connection(), ["carts"])
    assert published == [{"key": source_key("carts"), "value": None}]
