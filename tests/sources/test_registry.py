import re
import ssl

import pytest
from pydantic import ValidationError

from armstream.sources.registry import RegistryDown
from armstream.sources.settings import SourceSettings
from testkit.schema_registry import SchemaRegistry
from testkit.secure import KEY_PASSWORD, _make_certificates

SEVEN = b"\0\0\0\0\1\x0e"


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
