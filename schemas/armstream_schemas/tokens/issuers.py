"""Where tokens come from. `fetch` blocks, and raises an ArmstreamError that holds no secret."""

import base64
import re
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field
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

FETCH_SECONDS = 10
_ANSWER_BYTES = 1024 * 1024
# For a token whose issuer does not say how long it lasts.
_ASSUMED_SECONDS = 300


@dataclass(frozen=True)
class Token:
    """`expires_at` is in Unix seconds."""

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
        """Following one would hand the secret to another address."""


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
            with opener.open(request, timeout=FETCH_SECONDS) as answer:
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
        words = re.sub("|".join(re.escape(it) for it in hidden if it), "***", words)
        return f" ({' '.join(words.split()):.300})"
    return ""
