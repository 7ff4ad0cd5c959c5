"""Who may do what. With no keys at all, anyone may do anything."""

import hmac
import secrets
import time
from collections.abc import Iterator
from hashlib import sha256
from hmac import compare_digest
from itertools import filterfalse
from typing import Literal

from pydantic import SecretStr
from starlette.requests import Request

from armstream.server.errors import RequestError
from armstream.server.settings import split_keys

KeyKind = Literal["API", "READ"]

SESSION_SECONDS = 7 * 86_400


class Keys:
    """Keys are compared as hashes and in constant time, so timing shows not even their length."""

    def __init__(self, api: SecretStr | None, read: SecretStr | None) -> None:
        self._hashes = [
            (sha256(key.encode()).digest(), kind)
            for kind, keys in (("API", api), ("READ", read))
            for key in split_keys(keys)
        ]
        self.are_set = bool(self._hashes)
        self._read_hashes = [known for known, kind in self._hashes if kind == "READ"]
        # The sessions that were signed out of here, and that would otherwise still be valid.
        self._ended: set[str] = set()

    @property
    def can_read(self) -> bool:
        """Whether there is any read key."""
        return bool(self._read_hashes)

    def new_session(self, key: str) -> str | None:
        """A browser's cookie, or None if this is no read key.

        The cookie is the session's end time and a random id, signed with the key. So it does not
        hold the key, every server takes it, and removing the key ends the session.
        """
        given = sha256(key.encode()).digest()
        if not sum(compare_digest(given, known) for known in self._read_hashes):
            return None
        return _signed(f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}", given)

    def is_session(self, session: str) -> bool:
        signed = (
            _signed(session.rpartition(".")[0], known).encode() for known in self._read_hashes
        )
        is_ours = any(compare_digest(session.encode(), cookie) for cookie in signed)
        return is_ours and not _has_expired(session) and session not in self._ended

    def end_session(self, session: str) -> None:
        """From now on, this server refuses the cookie, and so any copy of it."""
        if self.is_session(session):
            self._ended = {session, *filterfalse(_has_expired, self._ended)}

    def check(self, request: Request, needed: KeyKind) -> None:
        """Raises RequestError unless the request has a key of this kind."""
        if not self.are_set:
            return
        kinds = []
        for key in _keys_of(request):
            given = sha256(key).digest()
            for known, kind in self._hashes:
                if compare_digest(given, known):
                    kinds.append(kind)
        if not kinds:
            raise RequestError(
                "unauthorized", "give a valid key, as `Authorization: Bearer KEY` or `X-API-Key`"
            )
        if needed not in kinds:
            raise RequestError("forbidden", f"this route needs one of ARMSTREAM_{needed}_KEYS")


def _signed(text: str, key_hash: bytes) -> str:
    return f"{text}.{hmac.digest(key_hash, text.encode(), 'sha256').hex()}"


def _has_expired(session: str) -> bool:
    return int(session.partition(".")[0]) <= time.time()


def _keys_of(request: Request) -> Iterator[bytes]:
    headers: dict[bytes, bytes] = dict(request.scope["headers"])
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    bearer = token.strip() if scheme.lower() == b"bearer" else None
    return filter(None, (bearer, headers.get(b"x-api-key")))
