"""Who may do what. With no keys at all, anyone may do anything."""

from hashlib import sha256
from hmac import compare_digest
from typing import Literal

from pydantic import SecretStr
from starlette.requests import Request

from armstream.server.errors import RequestError
from armstream.server.settings import split_keys

KeyKind = Literal["API", "READ"]


class Keys:
    """Keys are compared as hashes and in constant time, so timing shows not even their length."""

    def __init__(self, api: SecretStr | None, read: SecretStr | None) -> None:
        self._hashes = [
            (sha256(key.encode()).digest(), kind)
            for kind, keys in (("API", api), ("READ", read))
            for key in split_keys(keys)
        ]

    def check(self, request: Request, needed: KeyKind) -> None:
        """Raises RequestError unless the request has a key of this kind."""
        if not self._hashes:
            return
        given = [sha256(key).digest() for key in _keys_of(request)]
        kinds = {kind for known, kind in self._hashes for it in given if compare_digest(it, known)}
        if not kinds:
            raise RequestError(
                "unauthorized", "give a valid key, as `Authorization: Bearer KEY` or `X-API-Key`"
            )
        if needed not in kinds:
            raise RequestError("forbidden", f"this route needs one of ARMSTREAM_{needed}_KEYS")


def _keys_of(request: Request) -> list[bytes]:
    headers: dict[bytes, bytes] = dict(request.scope["headers"])
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    bearer = token.strip() if scheme.lower() == b"bearer" else None
    return [key for key in (bearer, headers.get(b"x-api-key")) if key]
