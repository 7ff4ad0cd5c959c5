"""Serve /metrics, /healthz and /readyz from a thread."""

import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from armstream.runtime.observe import logs
from armstream.runtime.observe.health import Health
from armstream_schemas import ArmstreamError


@contextmanager
def serve(host: str, port: int, metrics: CollectorRegistry, health: Health) -> Iterator[None]:
    probes = {"/healthz": health.not_alive, "/readyz": health.not_ready}

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path not in probes:
                self._answer(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")
            elif problem := probes[path]():
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, problem)
            else:
                self._answer(HTTPStatus.OK, "ok")

        def _answer(self, status: HTTPStatus, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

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
