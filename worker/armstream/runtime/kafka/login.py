"""SASL for aiokafka: tokens, sessions that end, and logins that are refused."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass
from typing import Any, ClassVar

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.protocol.admin import SaslAuthenticateRequest

from armstream.connect.login import wait_after_refusal
from armstream.connect.tokens import POLL_SECONDS, TokenProvider
from armstream_schemas import ArmstreamError

_SHARE_OF_SESSION = 0.75
_IN_WORDS: dict[type, str] = {
    errors.UnsupportedSaslMechanismError: "the broker does not offer this SASL mechanism",
    errors.IllegalSaslStateError: "the broker takes no SASL login at this address",
}


class Unreachable(errors.KafkaConnectionError):  # type: ignore[misc]
    """No broker could be reached, or none accepted the credentials."""


@dataclass(frozen=True)
class AsyncTokens(AbstractTokenProvider):  # type: ignore[misc]
    """A TokenProvider as aiokafka wants it. Having no token is an outage, which it waits out."""

    provider: TokenProvider

    async def token(self) -> str:
        try:
            while (token := self.provider.current()) is None:
                await asyncio.sleep(POLL_SECONDS)
        except ArmstreamError as error:
            raise Unreachable(str(error)) from None
        return token

    def extensions(self) -> dict[str, str]:
        return self.provider.extensions


@dataclass
class _Refusal:
    """Why a broker last refused a login, and since when it has. Times are by `time.monotonic`."""

    cause: str
    since: float
    retry_at: float = 0

    def postpone(self) -> None:
        now = time.monotonic()
        self.retry_at = now + wait_after_refusal(now - self.since)


class SessionConnection(AIOKafkaConnection):  # type: ignore[misc]
    """A connection that ends before its login's session does, and does not hurry a refused login.

    A broker hangs up on a request that comes after the session's end (KIP-368), which would make
    slots drop their memory at every token's expiry. Logging in again on the same connection is no
    cure: a broker refuses that for another principal, and on MSK each token may name a new one.
    """

    # By broker and credentials. A worker has many clients, and they must all wait.
    _refusals: ClassVar[dict[tuple[object, ...], _Refusal]] = {}
    _retire_at = math.inf

    def connected(self) -> bool:
        """aiokafka asks this before each request, and makes a new connection if it is false."""
        if time.monotonic() >= self._retire_at and not self._requests:
            self.close(CloseReason.IDLE_DROP)
        return bool(super().connected())

    async def connect(self) -> Any:
        if refusal := self._refusals.get(self._login()):
            if time.monotonic() < refusal.retry_at:
                raise Unreachable(refusal.cause)
            refusal.postpone()
        return await super().connect()

    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, SaslAuthenticateRequest):
            return self._authenticate(request)
        return super().send(request, expect_response)

    async def _do_sasl_handshake(self) -> None:
        try:
            await super()._do_sasl_handshake()
        except Unreachable:
            raise  # There was no token to send.
        except errors.KafkaError as error:
            refusal = self._refusals.setdefault(self._login(), _Refusal("", time.monotonic()))
            refusal.cause = in_words(error)
            refusal.postpone()
            raise
        self._refusals.pop(self._login(), None)

    async def _authenticate(self, request: Any) -> Any:
        answer = await super().send(request)
        if self._sasl_mechanism == "OAUTHBEARER" and answer.sasl_auth_bytes:
            # This is how a broker refuses a token. aiokafka would take it for a welcome.
            reason = answer.sasl_auth_bytes.decode(errors="replace")
            raise errors.SaslAuthenticationFailed(f"the broker refused the token: {reason:.200}")
        if seconds := getattr(answer, "session_lifetime_ms", 0) / 1000:
            self._retire_at = time.monotonic() + _SHARE_OF_SESSION * seconds
        return answer

    def _login(self) -> tuple[object, ...]:
        user = self._sasl_mechanism, self._sasl_plain_username, self._sasl_plain_password
        return self.host, self.port, *user, self._sasl_oauth_token_provider


def in_words(error: object) -> str:
    """Why a connection failed. aiokafka raises some errors with no message."""
    return _IN_WORDS.get(type(error)) or str(error) or type(error).__name__


def hides_logins(record: logging.LogRecord) -> bool:
    """A filter for aiokafka's debug output, which shows each request."""
    shown = record.args if isinstance(record.args, tuple) else ()
    return all(getattr(part, "API_KEY", None) != SaslAuthenticateRequest.API_KEY for part in shown)
