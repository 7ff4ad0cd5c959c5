"""Tokens for SASL OAUTHBEARER. An issuer fetches one, and a TokenProvider keeps one fresh.

An issuer's `fetch` blocks, and raises an ArmstreamError that holds no secret. All of a process's
connections share one provider, whichever library makes them.
"""

import base64
import logging
import os
import re
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Annotated, Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

import msgspec
from pydantic import SecretStr

from armstream_schemas.errors import ArmstreamError
from armstream_schemas.secret_files import read_secret

log = logging.getLogger(__name__)

POLL_SECONDS = 0.02
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 5.0
_FETCH_SECONDS = 10
_ANSWER_BYTES = 1024 * 1024
# For a token whose issuer does not say how long it lasts.
_ASSUMED_SECONDS = 300


@dataclass(frozen=True)
class Token:
    """A bearer token, with the time at which it expires in Unix seconds."""

    value: str = field(repr=False)
    expires_at: float


class _Granted(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0, le=1e10)] | None = None


class _Refused(msgspec.Struct):
    error: str
    error_description: str = ""


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """Following a redirect would hand the secret to another address."""


@dataclass(frozen=True)
class ClientCredentials:
    """OAuth's client credentials grant (RFC 6749, section 4.4)."""

    url: str
    client_id: str
    secret: SecretStr | None
    secret_file: Path | None
    scope: str | None
    # Trusted beside the system's authorities.
    ca_file: Path | None

    def fetch(self) -> Token:
        asked_at = time.time()
        try:
            granted = msgspec.json.decode(self._ask(), type=_Granted, strict=False)
        except (ValueError, RecursionError):
            raise self._failure("its answer is not JSON with a usable access_token") from None
        if granted.expires_in:
            return Token(granted.access_token, asked_at + granted.expires_in)
        expires_at = _expiry_inside(granted.access_token) or asked_at + _ASSUMED_SECONDS
        return Token(granted.access_token, expires_at)

    def _ask(self) -> bytes:
        # Read each time, so that a secret in a file can be replaced under a running program.
        secret = read_secret(self.secret, self.secret_file) or ""
        login = base64.b64encode(f"{quote_plus(self.client_id)}:{quote_plus(secret)}".encode())
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        headers = {"Authorization": f"Basic {login.decode()}", "Accept": "application/json"}
        try:
            trusted = ssl.create_default_context()
            if self.ca_file:
                trusted.load_verify_locations(self.ca_file)
            opener = build_opener(_NoRedirects, HTTPSHandler(context=trusted))
            request = Request(self.url, urlencode(form).encode(), headers)
            with opener.open(request, timeout=_FETCH_SECONDS) as answer:
                return bytes(answer.read(_ANSWER_BYTES))
        except HTTPError as refusal:
            reason = _reason(refusal, hidden=[secret, quote_plus(secret), login.decode()])
            advice = "; check the client's id, secret and scope" * (refusal.code in (400, 401, 403))
            raise self._failure(f"HTTP {refusal.code}{reason}{advice}") from None
        except OSError as error:
            raise self._failure(getattr(error, "reason", error)) from None
        except HTTPException:
            raise self._failure("its answer is not HTTP") from None

    def _failure(self, cause: object) -> ArmstreamError:
        return ArmstreamError(f"cannot get a token for {self.client_id!r} from {self.url}: {cause}")


@dataclass(frozen=True)
class MskSigner:
    """Amazon MSK's IAM login. AWS's own signer finds the credentials, as any AWS program does."""

    region: str

    def fetch(self) -> Token:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise ArmstreamError(
                "AWS_MSK_IAM needs AWS's signer: install armstream[msk] or armstream-client[msk]"
            ) from None
        try:
            value, expires_ms = MSKAuthTokenProvider.generate_auth_token(self.region)
        except Exception as error:
            # With no credentials, the signer trips over the None that stands for them.
            cause = "no AWS credentials were found" if isinstance(error, AttributeError) else error
            raise ArmstreamError(f"cannot sign a token for MSK in {self.region}: {cause}") from None
        return Token(value, expires_ms / 1000)


class TokenProvider:
    """A thread renews the token halfway through its life, for as long as tokens are asked for."""

    def __init__(self, issuer: ClientCredentials | MskSigner, extensions: dict[str, str]) -> None:
        self.extensions = extensions
        self._issuer = issuer
        self._token: Token | None = None
        self._problem: str | None = None
        self._asked_at = self._fetching_since = 0.0
        # Each process has its own thread, since a fork copies none. There is no lock around
        # this, because a fork could copy a lock while it is held.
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
        if self._fetching_since and now - self._fetching_since > 2 * _FETCH_SECONDS:
            raise ArmstreamError(f"no token came within {2 * _FETCH_SECONDS} seconds")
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
    """Sleep in steps, because a sleep does not count the time for which a machine was suspended."""
    time.sleep(_FIRST_RETRY_SECONDS)
    while (seconds := moment - time.time()) > 0:
        time.sleep(min(seconds, _LONGEST_RETRY_SECONDS))


def _expiry_inside(token: str) -> float | None:
    """The `exp` of a JSON Web Token."""
    with suppress(ValueError, LookupError, TypeError):
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"])
    return None


def _reason(refusal: HTTPError, hidden: list[str]) -> str:
    """The server's own words on one line, without a secret that it may repeat."""
    with refusal, suppress(ValueError, RecursionError, OSError, HTTPException):
        said = msgspec.json.decode(refusal.read(_ANSWER_BYTES), type=_Refused)
        words = f"{said.error} {said.error_description}"
        words = re.sub("|".join(map(re.escape, filter(None, hidden))), "***", words)
        return f" ({' '.join(words.split()):.300})"
    return ""
