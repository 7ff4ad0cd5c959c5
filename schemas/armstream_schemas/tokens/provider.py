"""Keeps a token fresh for all of a process's connections, whichever library makes them."""

import logging
import os
import threading
import time
from functools import cache

from armstream_schemas.errors import ArmstreamError
from armstream_schemas.tokens.issuers import FETCH_SECONDS, ClientCredentials, MskSigner, Token

log = logging.getLogger(__name__)

POLL_SECONDS = 0.02
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 5.0


class TokenProvider:
    """A thread renews the token halfway through its life, for as long as tokens are asked for."""

    def __init__(self, issuer: ClientCredentials | MskSigner, extensions: dict[str, str]) -> None:
        self.extensions = extensions
        self._issuer = issuer
        self._token: Token | None = None
        self._problem: str | None = None
        self._asked_at = self._fetching_since = 0.0
        # By process, since a fork copies no thread. There is no lock, which it could copy held.
        self._renewers: dict[int, threading.Thread] = {}

    def current(self) -> str | None:
        """A valid token, or None while one is fetched. Never blocks. Raises ArmstreamError."""
        now = self._asked_at = time.time()
        renewer = threading.Thread(target=self._renew, name="armstream: renew tokens", daemon=True)
        if self._renewers.setdefault(os.getpid(), renewer) is renewer:
            self._problem, self._fetching_since = None, now
            renewer.start()
        if (token := self._token) and now < token.expires_at:
            return token.value
        if problem := self._problem:
            raise ArmstreamError(problem)
        if self._fetching_since and now - self._fetching_since > 2 * FETCH_SECONDS:
            raise ArmstreamError(f"no token came within {2 * FETCH_SECONDS} seconds")
        return None

    def wait(self) -> str:
        """Like `current`, but blocks until there is a token or a reason why there is none."""
        while (token := self.current()) is None:
            time.sleep(POLL_SECONDS)
        return token

    def _renew(self) -> None:
        lifetime, retry = 0.0, _FIRST_RETRY_SECONDS
        try:
            while time.time() - self._asked_at < max(lifetime, 2 * _LONGEST_RETRY_SECONDS):
                if token := self._fetch():
                    lifetime, retry = token.expires_at - time.time(), _FIRST_RETRY_SECONDS
                    _sleep_until(token.expires_at - lifetime / 2)
                else:
                    time.sleep(retry)
                    retry = min(2 * retry, _LONGEST_RETRY_SECONDS)
        finally:
            del self._renewers[os.getpid()]

    def _fetch(self) -> Token | None:
        self._fetching_since = time.time()
        try:
            token = self._issuer.fetch()
            if token.expires_at <= time.time():
                raise ArmstreamError("a new token has already expired: check this machine's clock")
        except ArmstreamError as error:
            # Whoever asks for the first token is told by the exception.
            if self._token and not self._problem:
                log.error("cannot renew the token, and will retry: %s", error)
            self._problem = str(error)
            return None
        finally:
            self._fetching_since = 0.0
        self._token, self._problem = token, None
        return token


@cache
def provider_for(
    issuer: ClientCredentials | MskSigner, extensions: tuple[tuple[str, str], ...] = ()
) -> TokenProvider:
    return TokenProvider(issuer, dict(extensions))


def _sleep_until(moment: float) -> None:
    """In steps, because a sleep does not count the time for which a machine was suspended."""
    time.sleep(_FIRST_RETRY_SECONDS)
    while (seconds := moment - time.time()) > 0:
        time.sleep(min(seconds, _LONGEST_RETRY_SECONDS))
