"""Fetch schemas from a registry that has Confluent's API."""

import ssl
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import aiohttp
import msgspec

from armstream.sources.settings import SourceSettings
from armstream_schemas import ArmstreamError, Connection
from armstream_schemas.secret_files import read_secret

_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=30, sock_connect=5, sock_read=10)
_CONNECTIONS = 8
_ANSWER_BYTES = 8 * 1024 * 1024
_MOST_REFERENCES = 200
# No such subject, version or schema. Any other 404 is a wrong URL, or comes from a proxy.
_NOT_FOUND = (40401, 40402, 40403)


class RegistryDown(ArmstreamError):
    """It gave no verdict on a schema. The records that need one must wait."""


class BadSchema(Exception):
    """No record with this schema's id can be read. The message goes on from "schema 7 "."""


class Schema(NamedTuple):
    """`references` has the text of each by its name, with every one after those that it uses."""

    kind: str
    text: str
    references: dict[str, str]


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Error(msgspec.Struct):
    error_code: int


class Registry:
    """It connects when it is first asked. No message of its own has a credential."""

    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._parts = parts = urlsplit(settings.schema_registry or "")
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._tls = _tls(settings) if parts.scheme == "https" else None
        if not self._tls and (
            settings.schema_registry_ca_file or settings.schema_registry_cert_file
        ):
            raise ArmstreamError("TLS files are set, so schema_registry must begin with https://")
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def schema(self, id: int, query: str = "") -> Schema:
        """Raises RegistryDown or BadSchema."""
        if not self._settings.schema_registry:
            raise RegistryDown("its format needs a schema registry: set ARMSTREAM_SCHEMA_REGISTRY")
        if not (answer := await self._get(f"/schemas/ids/{id}?{query}")):
            raise BadSchema("is not in the registry")
        references: dict[str, str] = {}
        await self._follow(answer, query, references, seen=set())
        return Schema(answer.schema_type or "AVRO", answer.schema, references)

    async def _follow(
        self, answer: _Answer, query: str, texts: dict[str, str], seen: set[str]
    ) -> None:
        for it in answer.references or ():
            if it.name in seen:
                continue
            seen.add(it.name)
            if len(seen) > _MOST_REFERENCES:
                raise BadSchema(f"has more than {_MOST_REFERENCES} references")
            path = f"/subjects/{quote(it.subject, safe='')}/versions/{it.version}"
            if not (found := await self._get(f"{path}?deleted=true&{query}")):
                raise BadSchema(f"refers to {it.subject!r:.200}, which is not in the registry")
            await self._follow(found, query, texts, seen)
            texts[it.name] = found.schema

    async def _get(self, path: str) -> _Answer | None:
        """None if the registry says that there is no such thing."""
        where = f"the schema registry at {self._url}"
        try:
            status, body = await self._request(self._url + path.rstrip("?&"))
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            # The error itself may hold the request's headers.
            cause = getattr(error, "os_error", None) or getattr(error, "certificate_error", None)
            raise RegistryDown(f"cannot reach {where}: {cause or type(error).__name__}") from None
        try:
            if status == 200:
                return msgspec.json.decode(body, type=_Answer)
            if status == 404 and msgspec.json.decode(body, type=_Error).error_code in _NOT_FOUND:
                return None
        except (ValueError, RecursionError):
            raise RegistryDown(f"{where} answers {status}, but not as a registry does") from None
        advice = {401: "its user and password", 403: "what its user may read", 404: "its URL"}
        cure = f": check {advice[status]}" if status in advice else ""
        raise RegistryDown(f"{where} answers {status}{cure}")

    async def _request(self, url: str) -> tuple[int, bytes]:
        if self._session is None:
            connector = aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=self._tls or True)
            self._session = aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT)
        async with self._session.get(url, headers=self._login(), allow_redirects=False) as response:
            body = bytearray()
            async for part in response.content.iter_any():
                body += part
                if len(body) > _ANSWER_BYTES:
                    raise BadSchema(f"is larger than {_ANSWER_BYTES:,} bytes")
            return response.status, bytes(body)

    def _login(self) -> dict[str, str]:
        """The password's file is read each time, so that it can be changed under a worker."""
        settings, parts = self._settings, self._parts
        user = settings.schema_registry_username or unquote(parts.username or "")
        password = read_secret(
            settings.schema_registry_password, settings.schema_registry_password_file
        )
        login = f"{user}:{password or unquote(parts.password or '')}"
        return {"Authorization": f"Basic {b64encode(login.encode()).decode()}"} if user else {}


def _tls(settings: SourceSettings) -> ssl.SSLContext:
    """Made as Kafka's is, from the registry's own files."""
    keys = "ca_file", "cert_file", "key_file", "key_password", "key_password_file"
    files = {f"ssl_{key}": getattr(settings, f"schema_registry_{key}") for key in keys}
    return Connection.model_construct(**files).ssl_context()
