"""Fetch schemas from a registry that has Confluent's API."""

import asyncio
import ssl
import time
from base64 import b64encode
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit
from uuid import UUID

import aiohttp
import msgspec

from armstream.sources.settings import SourceSettings
from armstream_schemas import ArmstreamError, Connection
from armstream_schemas.secret_files import read_secret

SchemaId = int | UUID

_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=30, sock_connect=5, sock_read=10)
# Confluent Cloud allows 75 reads a second, for all of a registry's clients together.
_SECONDS_BETWEEN_REQUESTS = 1 / 20
_LONGEST_PAUSE_SECONDS = 600
_ANSWER_BYTES = 8 * 1024 * 1024
_MOST_REFERENCES = 200
# No such subject, version or schema. Any other 404 is a wrong URL, or comes from a proxy.
_NOT_FOUND = (40401, 40402, 40403)
# No registry has given out this many ids.
_UNUSED_ID = 2**31 - 1


class RegistryDown(ArmstreamError):
    """The registry gave no verdict on a schema. The records that need one must wait."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class BadSchema(Exception):
    """No record with this schema's id can be read. The message goes on from "schema 7 "."""


class Schema(NamedTuple):
    """A schema's text. `references` has those that it uses by name, each after its own."""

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
    """A client that asks one question at a time. No message of its own has a credential."""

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
        self._turn = asyncio.Lock()
        # By `time.monotonic`: when the last request began, and the end of a Retry-After.
        self._asked_at = self._paused_until = float("-inf")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def schema(self, id: SchemaId, query: str, topic: str, others: list[SchemaId]) -> Schema:
        """A schema of a topic that also has the ids `others`. Raises RegistryDown or BadSchema."""
        if not self._settings.schema_registry:
            raise RegistryDown("its format needs a schema registry: set ARMSTREAM_SCHEMA_REGISTRY")
        path = f"{_path_of(id)}?{query}"
        try:
            answer = await self._get(path)
        except RegistryDown as refusal:
            if not await self._means_unknown(refusal.status, id, topic, others):
                raise
            # The user may have been given the right to read since the first question.
            if not (answer := await self._get(path, unknown=refusal.status)):
                raise BadSchema(
                    "is not in the registry, or not among those that it shows"
                ) from None
        if not answer:
            raise BadSchema("is not in the registry")
        references: dict[str, str] = {}
        await self._follow(answer, query, references, seen=set())
        return Schema(answer.schema_type or "AVRO", answer.schema, references)

    async def _means_unknown(
        self, status: int | None, id: SchemaId, topic: str, others: list[SchemaId]
    ) -> bool:
        """Whether a refusal is this registry's way to say that it has no such id.

        Redpanda with ACLs answers 403 to that, as it does to a user who may not read the schema.
        A registry that has no GUIDs answers 404 to one, as a wrong URL does.
        """
        if not (status == 403 or (status == 404 and isinstance(id, UUID))):
            return False
        if await self._is_answered(_path_of(_UNUSED_ID)):
            return status == 404
        # It refuses even that id. A user who can read another of the topic's schemas is in order.
        numbers = [_path_of(other) for other in others if isinstance(other, int)]
        for path in [f"/subjects/{topic}-value/versions/latest", *numbers]:
            if await self._get(path, unknown=403):
                return True
        return False

    async def _is_answered(self, path: str) -> bool:
        try:
            await self._get(path)
        except RegistryDown as refusal:
            if refusal.status != 403:
                raise
            return False
        return True

    async def _follow(
        self, answer: _Answer, query: str, texts: dict[str, str], seen: set[str]
    ) -> None:
        for reference in answer.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > _MOST_REFERENCES:
                raise BadSchema(f"has more than {_MOST_REFERENCES} references")
            subject = reference.subject
            path = f"/subjects/{quote(subject, safe='')}/versions/{reference.version}"
            if not (found := await self._get(f"{path}?deleted=true&{query}")):
                raise BadSchema(f"refers to {subject!r:.200}, which is not in the registry")
            await self._follow(found, query, texts, seen)
            texts[reference.name] = found.schema

    async def _get(self, path: str, unknown: int | None = None) -> _Answer | None:
        """None if the registry says that there is no such thing, or has the status `unknown`."""
        where = f"the schema registry at {self._url}"
        try:
            async with self._turn:
                if (left := self._paused_until - time.monotonic()) > 0:
                    raise RegistryDown(f"{where} asks for no requests for another {left:.0f} s")
                status, body = await self._request(self._url + path.rstrip("?&"))
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            # The error itself may hold the request's headers.
            cause = getattr(error, "os_error", None) or getattr(error, "certificate_error", None)
            raise RegistryDown(f"cannot reach {where}: {cause or type(error).__name__}") from None
        if status == unknown:
            return None
        try:
            if status == 200:
                return msgspec.json.decode(body, type=_Answer)
            if status == 404 and msgspec.json.decode(body, type=_Error).error_code in _NOT_FOUND:
                return None
        except (ValueError, RecursionError):
            raise RegistryDown(
                f"{where} answers {status}, but not as a registry does", status
            ) from None
        advice = {401: "its user and password", 403: "what its user may read", 404: "its URL"}
        cure = f": check {advice[status]}" if status in advice else ""
        raise RegistryDown(f"{where} answers {status}{cure}", status)

    async def _request(self, url: str) -> tuple[int, bytes]:
        if self._session is None:
            connector = aiohttp.TCPConnector(ssl=self._tls or True)
            self._session = aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT)
        await asyncio.sleep(self._asked_at + _SECONDS_BETWEEN_REQUESTS - time.monotonic())
        self._asked_at = time.monotonic()
        async with self._session.get(url, headers=self._login(), allow_redirects=False) as response:
            if response.status >= 400:
                pause = _seconds_in(response.headers.get("Retry-After", ""))
                self._paused_until = time.monotonic() + min(pause, _LONGEST_PAUSE_SECONDS)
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


def _path_of(id: SchemaId) -> str:
    return f"/schemas/{'guids' if isinstance(id, UUID) else 'ids'}/{id}"


def _seconds_in(retry_after: str) -> float:
    """The header has seconds, or a date."""
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def _tls(settings: SourceSettings) -> ssl.SSLContext:
    """Made as Kafka's is, from the registry's own files."""
    keys = "ca_file", "cert_file", "key_file", "key_password", "key_password_file"
    files = {f"ssl_{key}": getattr(settings, f"schema_registry_{key}") for key in keys}
    return Connection.model_construct(**files).ssl_context()
