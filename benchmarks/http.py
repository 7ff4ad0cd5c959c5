"""What a decision over HTTP costs, beside an empty route on the same server.

    python -m benchmarks.http [--requests 20000] [--runs 3] [--brokers HOST:PORT]

The figure is requests for each second of the server's CPU, all its threads included: so it counts
sending each decision to Kafka. The empty route is `GET /healthz`. Runs of the routes take turns.
"""

import argparse
import asyncio
import json
import re
import statistics
import uuid
from contextlib import nullcontext

from armstream_producers import Client
from armstream_schemas import Connection
from benchmarks.estimates.tables import head, row
from benchmarks.speed.usage import cpu_seconds
from testkit import topics
from testkit.kafka import Cluster
from testkit.server import Server
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker, run_command

CONNECTIONS = 16
KEY = "benchmark"
ARMS = list("abcdefghij")
FEATURES = {f"x{number}": number / 8 for number in range(8)}
LEARN_AT_ONCE = {"window": "1h", "learn": "on_reward", "default": None}
EXPERIMENTS = {
    "thompson": {"arms": ARMS, "policy": {"name": "thompson"}, "reward": LEARN_AT_ONCE},
    "kernel-ucb": {
        "arms": ARMS,
        "policy": {"name": "kernel-ucb"},
        "features": {name: {"min": 0, "max": 1} for name in FEATURES},
        "reward": LEARN_AT_ONCE,
    },
}
ROUNDS_TAUGHT = 500


def request(line, body=None):
    text = "" if body is None else json.dumps(body)
    headers = f"Host: benchmark\r\nX-API-Key: {KEY}\r\nContent-Length: {len(text)}"
    return f"{line} HTTP/1.1\r\n{headers}\r\n\r\n{text}".encode()


EMPTY, JUDGED = "empty route", "decide, thompson"
# The least that the judged route may answer, as a share of the empty one.
TARGET = 0.5
REQUESTS = {
    EMPTY: request("GET /healthz"),
    JUDGED: request("POST /v1/decide", {"experiment": "thompson"}),
    "decide, kernel-ucb with 8 features": request(
        "POST /v1/decide", {"experiment": "kernel-ucb", "features": FEATURES}
    ),
}


async def load(port, message, count):
    async def in_turn():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in range(count // CONNECTIONS):
            writer.write(message)
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            if not headers.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"the server answered {headers + body}")
        writer.close()

    await asyncio.gather(*(in_turn() for _ in range(CONNECTIONS)))


def teach(connection):
    """So that the server decides from models that have learned something."""
    with Worker(connection), Client(connection, local=True) as client:
        for name, experiment in EXPERIMENTS.items():
            client.apply(name, experiment)
            for number in range(ROUNDS_TAUGHT):
                decision = client.decide(name, FEATURES, timeout=PATIENCE)
                client.reward(decision, number % 12 < ARMS.index(decision.arm))

        def learned():
            statuses = json.loads(run_command(connection, "status", "--json").stdout)
            return all(it["outcomes"] == ROUNDS_TAUGHT for it in statuses["experiments"])

        wait_for(learned, "the worker to learn")


def rate(server, connection, name, count):
    def logged():
        return sum(topics.end_offsets(connection, connection.topics.contexts).values())

    wanted = logged() + (0 if name == EMPTY else count)
    before = cpu_seconds(server.process.pid)
    asyncio.run(load(server.port, REQUESTS[name], count))
    wait_for(lambda: logged() >= wanted, "Kafka to have the decisions")
    return count / (cpu_seconds(server.process.pid) - before)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=20_000, help="in each run of each route")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--brokers", help="a broker to use, in place of starting one")
    options = parser.parse_args()
    count = options.requests // CONNECTIONS * CONNECTIONS
    with nullcontext() if options.brokers else Cluster() as cluster:
        prefix = f"http-{uuid.uuid4().hex[:8]}"
        connection = Connection(brokers=options.brokers or cluster.brokers, prefix=prefix)
        run_command(connection, "topics").check_returncode()
        teach(connection)
        with Server(connection, api_keys=KEY) as server:
            runs = [
                {name: rate(server, connection, name, count) for name in REQUESTS}
                for _ in range(options.runs)
            ]
    head("Route", "Requests for each CPU second", "÷ the empty route", "Target")
    for name in REQUESTS:
        ratio = statistics.median(run[name] / run[EMPTY] for run in runs)
        verdict = f"at least {TARGET}: {'met' if ratio >= TARGET else '**missed**'}"
        requests = statistics.median(run[name] for run in runs)
        row(name, f"{requests:,.0f}", f"{ratio:.2f}", verdict if name == JUDGED else "")


if __name__ == "__main__":
    main()
