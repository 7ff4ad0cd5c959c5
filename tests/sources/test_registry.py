import asyncio
import re
import ssl
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from armstream.formats.records import Record
from armstream.sources import decoding
from armstream.sources import registry as client
from armstream.sources.mapping import Mapper
from armstream.sources.registry import Registry, RegistryDown
from armstream.sources.settings import SourceSettings
from armstream_schemas.source_file import parse_source
from testkit.schema_registry import SchemaRegistry
from testkit.secure import KEY_PASSWORD, _make_certificates

SEVEN = b"\0\0\0\0\1\x0e"
UNKNOWN, UNKNOWN_GUID = b"\0\0\0\0\x63\x0e", b"\1" + bytes(17)
EVENT = {"id": "7", "reward": 1}


@pytest.fixture
def read(mapped):
    def read(url, values=(SEVEN,), **more):
        settings = {f"schema_registry_{key}": value for key, value in more.items()}
        rewards = {"id": "@", "reward": 1}
        return mapped(values, settings | {"schema_registry": url}, format="avro", rewards=rewards)

    return read


@pytest.mark.parametrize("status", [401, 403, 404, 429, 500, 503, 302, 200])
def test_no_answer_but_a_verdict_makes_a_dead_letter(read, registry, status):
    registry.failure = status
    with pytest.raises(RegistryDown, match=f"answers {status}"):
        read(registry.url)


def test_a_flood_of_an_unknown_id_costs_one_request(read, registry):
    assert set(read(registry.url, [SEVEN] * 500)) == {
        "source 'orders': schema 1 is not in the registry"
    }
    assert len(registry.requests) == 1


@pytest.fixture
def worker(registry, monkeypatch):
    """One mapper that lasts, as a worker's does, with a clock that the test moves."""
    worker = SimpleNamespace(now=0, time=time.time)
    worker.monotonic = lambda: worker.now
    for module in (client, decoding):
        monkeypatch.setattr(module, "time", worker)
    rewards = {"experiments": ["e"], "id": "@", "reward": 1}
    source = parse_source("s", {"topic": "t", "format": "avro", "rewards": rewards})
    asking = Registry(SourceSettings(schema_registry=registry.url))
    mapper = Mapper("s", source, asking)

    async def reads(value):
        """Whether it is read, in each of four slots at once."""
        slots = [mapper.map([Record("t", 0, 0, 0, None, value)]) for _ in range(4)]
        for result in (results := await asyncio.gather(*slots, return_exceptions=True)):
            if isinstance(result, Exception):
                raise result
        return all(isinstance(event, bytes) for [event] in results)

    with asyncio.Runner() as runner:
        worker.reads = lambda value: runner.run(reads(value))
        yield worker
        runner.run(asking.close())


def test_an_unknown_id_is_remembered_for_a_while(worker, registry):
    assert not any(worker.reads(SEVEN) for _ in range(20))
    assert len(registry.requests) == 1
    registry.add("s", {"schema": '"int"'})
    worker.now += 11
    assert worker.reads(SEVEN)


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(worker, registry, as_date):
    registry.add("s", {"schema": '"int"'})
    registry.failure = 429
    registry.retry_after = formatdate(time.time() + 60, usegmt=True) if as_date else "60"
    with pytest.raises(RegistryDown, match="answers 429"):
        worker.reads(SEVEN)
    registry.failure, worker.now = None, 30
    with pytest.raises(RegistryDown, match="asks for no requests"):
        worker.reads(SEVEN)
    assert len(registry.requests) == 1
    worker.now = 61
    assert worker.reads(SEVEN)


def test_requests_for_many_ids_are_spaced(read):
    with SchemaRegistry() as registry:
        began = time.monotonic()
        read(registry.url, [b"\0" + id.to_bytes(4) for id in range(1, 7)])
        assert (len(registry.requests) - 1) / (time.monotonic() - began) <= 20


@pytest.mark.parametrize("unknown", [UNKNOWN, UNKNOWN_GUID])
@pytest.mark.parametrize(("subject", "after"), [("t-value", []), ("shop.Order", [SEVEN])])
def test_redpandas_403_for_an_unknown_id_stops_nothing(read, registry, unknown, subject, after):
    registry.add(subject, {"schema": '"int"'})
    registry.readable, registry.has_guids = {subject}, False
    detail, *events = read(registry.url, [unknown, *after])
    assert "is not in the registry" in detail
    assert events == [EVENT] * len(after)


def test_a_user_without_the_right_to_read_loses_nothing(worker, registry):
    for subject, schema in (
        ("shop.Order", '"int"'),
        ("other", '"string"'),
        ("shop.Order", '"long"'),
    ):
        registry.add(subject, {"schema": schema})
    # The right is missing at first, and then taken away after a schema has been read.
    for value in (SEVEN, b"\0\0\0\0\3\x0e"):
        registry.readable = {"other"}
        with pytest.raises(RegistryDown, match="check what its user may read"):
            worker.reads(value)
        registry.readable = {"shop.Order"}
        assert worker.reads(value)
    assert not worker.reads(UNKNOWN)


def test_403_is_waited_for_where_an_unknown_id_gets_404(read, registry, monkeypatch):
    registry.add("t-value", {"schema": '"int"'})
    answer, forbidden = registry.answer, (403, {"error_code": 40301})
    monkeypatch.setattr(
        registry, "answer", lambda path, *more: forbidden if "/99" in path else answer(path, *more)
    )
    with pytest.raises(RegistryDown, match="answers 403"):
        read(registry.url, [SEVEN, UNKNOWN])


def test_a_guid_stops_nothing_at_a_registry_that_has_none(read, registry):
    registry.has_guids = False
    assert "is not in the registry" in read(registry.url, [UNKNOWN_GUID])[0]
    with pytest.raises(RegistryDown, match="check its URL"):
        read(f"{registry.url}/wrong", [UNKNOWN_GUID])


def test_without_a_registry_the_variable_is_named(read):
    with pytest.raises(RegistryDown, match="ARMSTREAM_SCHEMA_REGISTRY"):
        read(None)


def test_a_login_may_be_in_the_url_or_a_file_and_is_in_no_message(read, tmp_path):
    (file := tmp_path / "password").write_text("secret/é\n", encoding="utf-8")
    with SchemaRegistry(login=("worker", "secret/é")) as registry:
        registry.add("s", {"schema": '"int"'})
        url = registry.url.replace("//", "//worker:secret%2F%C3%A9@")
        assert read(url) == [{"id": "7", "reward": 1}]
        assert read(registry.url, username="worker", password_file=file) == read(url)
        with pytest.raises(RegistryDown, match="check its user and password") as refused:
            read(url, password="secret, but wrong")
    with pytest.raises(RegistryDown, match="cannot reach") as down:
        read(url)
    with pytest.raises(ValidationError) as unescaped:
        SourceSettings(schema_registry="http://worker:1/secret@127.0.0.1")
    shown = refused.value, down.value, unescaped.value, SourceSettings(schema_registry=url)
    assert not re.search("secret[%,@/]", "".join(map(str, shown)))


def test_mutual_tls(read, tmp_path):
    _make_certificates(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    tls.load_cert_chain(tmp_path / "broker.store")
    tls.verify_mode = ssl.CERT_REQUIRED
    own = {"cert_file": tmp_path / "worker.pem", "key_file": tmp_path / "worker.key"}
    own["key_password"] = KEY_PASSWORD
    with SchemaRegistry(tls=tls) as registry:
        registry.add("s", {"schema": '"int"'})
        assert read(registry.url, ca_file=tmp_path / "ca.pem", **own) == [{"id": "7", "reward": 1}]
        with pytest.raises(RegistryDown, match="certificate verify failed"):
            read(registry.url, ca_file=tmp_path / "other-ca.pem", **own)
        with pytest.raises(RegistryDown, match="cannot reach"):
            read(registry.url, ca_file=tmp_path / "ca.pem")
