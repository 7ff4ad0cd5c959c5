"""HTTP/1.1 on one connection: uvicorn's quickest parser, with what it lacks.

It has no limit on a request's headers or time, and it drops the body of a request that offers to
change protocol. This is the only file that depends on uvicorn's private names.
"""

import asyncio

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from armstream.server.errors import Failure

HEADER_BYTES = 64 * 1024
REQUEST_SECONDS = 20


class Protocol(HttpToolsProtocol):
    """Refuses requests that are too large or too slow, and ignores any `Upgrade`."""

    # Received since the headers or a piece of the body ended, so trailers have the same limit.
    _header_bytes = 0
    _is_receiving = False
    _too_slow: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_timing()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._is_receiving = True
        while data and not self.transport.is_closing():
            data = self._parse(data)
        # Most requests arrive whole, and so need no timer.
        if self._is_receiving and not self._too_slow:
            failure = Failure("too_slow", f"a request must arrive within {REQUEST_SECONDS} s")
            self._too_slow = self.loop.call_later(REQUEST_SECONDS, self._refuse, failure)

    def on_headers_complete(self) -> None:
        self._header_bytes, self._is_receiving = 0, True
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._header_bytes = 0
        self._stop_timing()
        if self.cycle.response_complete:
            self._close_if_idle()
        super().on_message_complete()

    def _parse(self, data: bytes) -> bytes:
        """Parse no more than the headers have room for, and return what is left."""
        piece = data[: HEADER_BYTES - self._header_bytes]
        self._header_bytes += len(piece)
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserUpgrade as upgrade:
            body_start: int = upgrade.args[0]
            return self._decline_upgrade() + data[body_start:]
        except httptools.HttpParserError as error:
            self._refuse(Failure("malformed", f"not a valid HTTP/1.1 request: {error}"))
        if self._header_bytes >= HEADER_BYTES:
            detail = f"a request's URL and headers have at most {HEADER_BYTES:,} bytes"
            self._refuse(Failure("headers_too_large", detail))
        return data[len(piece) :]

    def _decline_upgrade(self) -> bytes:
        """The request's head without `Upgrade`, for a new parser. Java's client offers HTTP/2."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(Failure("wrong_method", "this server is no proxy"))
        self.parser = httptools.HttpRequestParser(self)
        headers = [b"%s:%s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(headers))

    def _close_if_idle(self) -> None:
        """Start the timer that uvicorn starts only as it answers."""
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def _stop_timing(self) -> None:
        if self._too_slow:
            self._too_slow.cancel()
        self._too_slow, self._is_receiving = None, False

    def _refuse(self, failure: Failure) -> None:
        if self.transport.is_closing():
            return
        body = msgspec.json.encode(failure)
        headers = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n"
        self.transport.write(STATUS_LINE[failure.status] + headers % len(body) + b"\r\n" + body)
        self.transport.close()
