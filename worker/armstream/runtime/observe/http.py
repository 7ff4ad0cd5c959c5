"""Serve /metrics, /healthz and /readyz from a thread."""

import gzip
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from armstream.runtime.observe import logs
from armstream.runtime.observe.health import Health
from armstream.runtime.observe.hosts import AllowedHosts
from armstream_schemas import ArmstreamError


@contextmanager
def serve(
    host: str, port: int, metrics: Callable[[], str], health: Health, hosts: AllowedHosts
) -> Iterator[None]:
    probes = {"/healthz": health.not_alive, "/readyz": health.not_ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path not in probes and (refusal := hosts.refusal(self.headers.get("Host", ""))):
                self._answer(HTTPStatus.FORBIDDEN, refusal)
            elif path == "/metrics":
                self._answer(HTTPStatus.OK, metrics(), "text/plain; version=0.0.4")
            elif path not in probes:
                self._answer(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")
            elif problem := probes[path]():
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, problem)
            else:
                self._answer(HTTPStatus.OK, "ok")

        def _answer(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
            body = f"{text}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body = gzip.compress(body, compresslevel=1)
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Requests are not logged."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, request: Any, client_address: Any) -> None:
            logs.warning("an HTTP request failed", cause=repr(sys.exception()))

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ArmstreamError(
            f"cannot listen on {host}:{port}: {error.strerror}; set --http-host or --http-port"
        ) from None
    threading.Thread(target=server.serve_forever, args=[0.2], daemon=True).start()
    logs.info("listening", host=host, port=server.server_port)
    with server:
        try:
            yield
        finally:
            server.shutdown()
