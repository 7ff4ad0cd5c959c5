"""SASL for aiokafka: tokens, and logging in again before a broker ends the session."""

import asyncio
import logging
import math
import time
from typing import Any

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.protocol.admin import SaslAuthenticateRequest, SaslHandShakeRequest

from armstream.connect.tokens import POLL_SECONDS, TokenProvider
from armstream_schemas import ArmstreamError

_SHARE_OF_SESSION = 0.75
# A broker refuses a second login within a second.
_LEAST_SECONDS = 1.1


class Unreachable(errors.KafkaConnectionError):  # type: ignore[misc]
    """No broker could be reached, or none accepted the credentials."""


class AsyncTokens(AbstractTokenProvider):  # type: ignore[misc]
    """To aiokafka, having no token is an outage, which it waits out."""

    def __init__(self, provider: TokenProvider) -> None:
        self._provider = provider

    async def token(self) -> str:
        try:
            while (token := self._provider.current()) is None:
                await asyncio.sleep(POLL_SECONDS)
        except ArmstreamError as error:
            raise Unreachable(str(error)) from None
        return token

    def extensions(self) -> dict[str, str]:
        return self._provider.extensions


class RenewingConnection(AIOKafkaConnection):  # type: ignore[misc]
    """A broker hangs up on a request that comes after its session's end (KIP-368).

    aiokafka would let that happen, and slots would drop their memory at every token's expiry.
    """

    _renew_at = math.inf
    _renewal: asyncio.Task[None] | None = None

    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, SaslAuthenticateRequest):
            return self._authenticate(request)
        if time.monotonic() < self._renew_at or isinstance(request, SaslHandShakeRequest):
            return super().send(request, expect_response)
        return self._send_after_renewal(request, expect_response)

    async def _authenticate(self, request: Any) -> Any:
        answer = await super().send(request)
        if self._sasl_mechanism == "OAUTHBEARER" and answer.sasl_auth_bytes:
            # This is how a broker refuses a token. aiokafka would take it for a welcome.
            reason = answer.sasl_auth_bytes.decode(errors="replace")
            raise errors.SaslAuthenticationFailed(f"the broker refused the token: {reason:.200}")
        if seconds := getattr(answer, "session_lifetime_ms", 0) / 1000:
            self._renew_at = time.monotonic() + max(_SHARE_OF_SESSION * seconds, _LEAST_SECONDS)
        return answer

    async def _send_after_renewal(self, request: Any, expect_response: bool) -> Any:
        if self._renewal is None and time.monotonic() >= self._renew_at:
            self._renewal = asyncio.create_task(self._renew())
        if self._renewal:
            # One sender that gives up must not leave the login half done.
            await asyncio.shield(self._renewal)
        return await super().send(request, expect_response)

    async def _renew(self) -> None:
        due = self._renew_at
        try:
            await self._do_sasl_handshake()
        except (errors.KafkaError, OSError, TimeoutError) as error:
            self.close(CloseReason.CONNECTION_BROKEN, error)
        finally:
            self._renewal = None
        if self._renew_at == due:
            self._renew_at = math.inf


def hides_logins(record: logging.LogRecord) -> bool:
    """A filter for aiokafka's debug output, which shows each request."""
    shown = record.args if isinstance(record.args, tuple) else ()
    return all(getattr(it, "API_KEY", None) != SaslAuthenticateRequest.API_KEY for it in shown)
