"""Local clients in the worker processes of real web servers."""

import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from armstream.admin import registry
from testkit import topics
from testkit.kafka import free_port
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import environment

pytestmark = pytest.mark.kafka

APPLICATION = """
import os

from armstream_producers import AsyncClient, Client

client, async_client = Client(local=True), AsyncClient(local=True)


def wsgi(_, respond):
    decision = client.decide("e")
    client.reward(decision, 1)
    respond("200 OK", [])
    return [f"{os.getpid()} {decision.id}".encode()]


async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await async_client.close()
        return await send({"type": "lifespan.shutdown.complete"})
    decision = await async_client.decide("e")
    await async_client.reward(decision, 1)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": f"{os.getpid()} {decision.id}".encode()})
"""
SERVERS = {
    "gunicorn": "gunicorn --preload --workers 2 --threads 2 --bind 127.0.0.1:{} web:wsgi",
    "uvicorn": "uvicorn --workers 2 --timeout-worker-healthcheck 120 --port {} web:asgi",
}

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.mark.parametrize("server", SERVERS)
def test_each_process_decides_and_has_sent_everything_when_it_stops(connection, tmp_path, server):
    registry.apply_experiments(connection, {"e": {"arms": ["a", "b"]}})
    (tmp_path / "web.py").write_text(APPLICATION)
    port, answers = free_port(), []

    def ask(_):
        with suppress(OSError), _http.open(f"http://127.0.0.1:{port}", timeout=PATIENCE) as page:
            answers.append(page.read().decode().split())

    def both_have_answered():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(ask, range(8)))
        return len({pid for pid, _ in answers}) == 2

    command = [sys.executable, "-m", *SERVERS[server].format(port).split()]
    variables = environment(connection) | {"HOME": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=variables) as process:
        try:
            wait_for(both_have_answered, "an answer from each process")
        finally:
            process.terminate()
    for topic in (connection.topics.contexts, connection.topics.rewards):
        ids = [it["id"] for it in topics.read(connection, topic)]
        assert sorted(ids) == sorted(id for _, id in answers)
        assert len(set(ids)) == len(ids)
