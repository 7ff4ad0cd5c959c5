"""The connection's own rules, with an application that answers with the request's body."""

import asyncio
import http.client
import json
import socket
import threading
import time

import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import Response

from armstream.server import protocol
from armstream.server.protocol import HEADER_BYTES, Protocol
from testkit.waiting import PATIENCE

POST = b"POST / HTTP/1.1\r\nHost: localhost\r\n"
OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMA\r\n"


async def _echo(scope, receive, send):
    body = b"" if scope["path"] == "/early" else await Request(scope, receive).body()
    await Response(body)(scope, receive, send)


@pytest.fixture(scope="module")
def server():
    server = uvicorn.Server(uvicorn.Config(_echo, http=Protocol, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.address = listener.getsockname()
        thread = threading.Thread(target=lambda: asyncio.run(server.serve([listener])))
        thread.start()
        yield server
        server.should_exit = True
        thread.join()


@pytest.fixture
def connection(server):
    with socket.create_connection(server.address, PATIENCE) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield connection


def answer(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def refusal(connection):
    status, body = answer(connection)
    return status, json.loads(body)["reason"]


@pytest.mark.parametrize("size", [0, 5, 200_000])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("pause", [0, 0.01])
def test_an_offer_to_upgrade_leaves_any_body_whole(connection, size, chunked, pause):
    body = framed = b"x" * size
    length = b"Content-Length: %d\r\n\r\n" % size
    if chunked:
        length = b"Transfer-Encoding: chunked\r\n\r\n"
        framed = (body and b"%x\r\n%s\r\n" % (size, body)) + b"0\r\n\r\n"
    for _ in range(2):
        head = POST + OFFER + length
        for piece in [head[:-9], head[-9:], framed] if pause else [head + framed]:
            connection.sendall(piece)
            time.sleep(pause)
        assert answer(connection) == (200, body)


def test_a_body_is_never_taken_for_a_request(connection):
    inner = b"GET / HTTP/1.1\r\n\r\n"
    head = POST + OFFER + b"Connection: close\r\nContent-Length: %d\r\n\r\n" % len(inner)
    connection.sendall(head + inner)
    assert answer(connection) == (200, inner)


def test_headers_may_have_exactly_the_limit_in_each_request(connection):
    def head(size):
        return (POST + b"Cookie: ").ljust(size - 4, b"x") + b"\r\n\r\n"

    for _ in range(2):
        connection.sendall(head(HEADER_BYTES))
        assert answer(connection) == (200, b"")
    connection.sendall(head(HEADER_BYTES + 1))
    assert refusal(connection) == (431, "headers_too_large")


@pytest.mark.parametrize(("start", "part"), [(b"GET /", b"x"), (POST, b"A: b\r\n"), (b"", b"\r\n")])
def test_a_head_that_never_ends_is_refused_at_the_limit(connection, start, part):
    connection.sendall((start + part * HEADER_BYTES)[:HEADER_BYTES])
    assert refusal(connection) == (431, "headers_too_large")


@pytest.mark.parametrize(
    "start", [b"\r\n", POST, POST + OFFER + b"Content-Length: 9\r\n\r\nx"], ids=len
)
def test_a_request_that_stalls_is_refused(connection, monkeypatch, start):
    monkeypatch.setattr(protocol, "REQUEST_SECONDS", 0.05)
    connection.sendall(start)
    assert refusal(connection) == (408, "too_slow")


def test_a_request_that_trickles_is_refused(connection, monkeypatch):
    monkeypatch.setattr(protocol, "REQUEST_SECONDS", 0.1)
    connection.sendall(POST + b"Cookie: ")
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(3_000):
            connection.sendall(b"x")
            time.sleep(0.01)


@pytest.mark.parametrize("answered_early", [False, True])
def test_a_silent_connection_is_closed(server, monkeypatch, answered_early):
    monkeypatch.setattr(server.config, "timeout_keep_alive", 0.5)
    with socket.create_connection(server.address, PATIENCE) as connection:
        if answered_early:
            connection.sendall(b"POST /early HTTP/1.1\r\nContent-Length: 1\r\n\r\n")
            assert answer(connection) == (200, b"")
            connection.sendall(b"x")
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("request_line", "expected"),
    [(b"CONNECT localhost:1 HTTP/1.1", (405, "wrong_method")), (b"hello", (400, "malformed"))],
)
def test_what_is_no_request_for_a_route_gets_a_reason(connection, request_line, expected):
    connection.sendall(request_line + b"\r\n\r\n")
    assert refusal(connection) == expected
