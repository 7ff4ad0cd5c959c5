"""What the console costs: the server that decides, the list of experiments, and the learner.

    python -m benchmarks.console [--runs 5] [--seconds 4] [--rate 200] [--brokers HOST:PORT]
    python -m benchmarks.console --api

Decisions are sent at a steady pace, with and without readers who ask for page after page. The two
take turns. The experiment that is read is being taught meanwhile, so its pages keep changing.

With --api, it measures only `GET /v1/experiments`, over HTTP but with the engine in memory. So it
leaves out the one question to Kafka that each request asks, whatever the number of experiments.
"""

import argparse
import asyncio
import re
import socket
import statistics
import time
import uuid
from contextlib import nullcontext
from itertools import count, cycle

from armstream.admin.experiments import apply_experiments
from armstream.formats.stored import pack
from armstream.formats.updates import Opened, Update
from armstream.results.books.ledger import Ledger
from armstream.results.books.timeline import Timeline
from armstream_schemas import Connection, parse_experiment
from benchmarks.http import EXPERIMENTS, KEY, request
from testkit.console import pages, play, serving
from testkit.engine import Rig
from testkit.kafka import Cluster
from testkit.server import Server
from testkit.server import call as http_call
from testkit.workers import Worker, run_command

READERS = 8
PAGES = [
    "/",
    *(f"/console/{it}?name={name}" for it in ("experiment", "try") for name in EXPERIMENTS),
]


async def call(stream, message):
    reader, writer = stream
    writer.write(message)
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
    if not head.startswith(b"HTTP/1.1 20"):
        raise RuntimeError(f"the server answered {head + body}")


async def latencies(port, seconds, rate, readers):
    """Of each decision, from when it was due. Also how many pages were read."""
    read, found, prefix = [], [], uuid.uuid4().hex

    async def keep(messages, pause):
        stream = await asyncio.open_connection("127.0.0.1", port)
        try:
            for message in messages:
                await call(stream, message)
                read.append(message.startswith(b"GET"))
                await asyncio.sleep(pause)
        finally:
            stream[1].close()

    def rewards():
        for number in count():
            reward = {"id": f"{prefix}{max(len(found) - 1, 0)}", "reward": number % 2}
            yield request("POST /v1/rewards", reward | {"experiment": "thompson"})

    asked = cycle(request(f"GET {it}") for it in PAGES)
    others = [keep(rewards(), 0.2), *(keep(asked, 0) for _ in range(readers))]
    tasks = list(map(asyncio.create_task, others))
    stream, start = await asyncio.open_connection("127.0.0.1", port), time.perf_counter()
    for number in range(round(seconds * rate)):
        due = start + number / rate
        is_behind = time.perf_counter() > due
        await asyncio.sleep(due - time.perf_counter())
        sent = due if is_behind else time.perf_counter()
        context = {"experiment": "thompson", "id": f"{prefix}{number}"}
        await call(stream, request("POST /v1/decide", context))
        found.append(time.perf_counter() - sent)
    for task in tasks:
        task.result() if task.done() else task.cancel()
    stream[1].close()
    return found, sum(read)


def deciding(connection, runs, seconds, rate):
    run_command(connection, "topics").check_returncode()
    apply_experiments(connection, EXPERIMENTS)
    with Worker(connection), Server(connection, api_keys=KEY, read_keys=KEY) as server:
        for page in PAGES:
            server.call(page, key=KEY)
        asyncio.run(latencies(server.port, seconds, rate, READERS))
        pairs = [
            [asyncio.run(latencies(server.port, seconds, rate, it)) for it in (0, READERS)]
            for _ in range(runs)
        ]
    print("| Deciding | Alone, ms | With readers, ms | Ratio |\n|---|--:|--:|--:|")
    for point in (50, 90):
        ms = [[1000 * statistics.quantiles(it, n=100)[point - 1] for it, _ in run] for run in pairs]
        alone, beside = map(statistics.median, zip(*ms, strict=True))
        ratio = statistics.median(second / first for first, second in ms)
        print(f"| p{point} | {alone:.2f} | {beside:.2f} | {ratio:.2f} |")
    print(
        f"\nThe readers got {sum(run[1][1] for run in pairs) / runs / seconds:.1f} pages a second."
    )


def cpu_ms(work, *arguments):
    before = time.thread_time()
    work(*arguments)
    return 1000 * (time.thread_time() - before)


def copies(size):
    """An engine with so many copies of one experiment that has results."""
    rig = Rig(1)
    rig.apply(arms=list("abcde"), holdout=0.1)
    play(rig, lambda it, _, rng: rng.random() < 0.3)
    for number in range(1, size):
        rig.catalog.entries[f"e{number}"] = rig.catalog.entries["e"]
        rig.snapshots.latest[f"e{number}"] = rig.snapshots.latest["e"]
    return rig


def list_ms(size, runs):
    """For a server that has kept no row yet, which is the worst case."""
    rig = copies(size)
    queries = {"first page": {}, "search": {"q": "e1"}, "needs attention": {"show": "problems"}}
    return {
        name: min(cpu_ms(pages(rig).experiments, query) for _ in range(runs))
        for name, query in queries.items()
    }


def listing(runs):
    small, large = list_ms(1_000, runs), list_ms(10_000, runs)
    print("\n| The list | CPU ms for 1,000 | For 10,000 | Ratio |\n|---|--:|--:|--:|")
    for name, ms in small.items():
        print(f"| {name} | {ms:.1f} | {large[name]:.1f} | {large[name] / ms:.1f} |")


def api(runs=3, leavers=10):
    """The CPU of the whole process, which includes the caller's. The sizes take turns."""

    def page(query):
        return lambda port: http_call(port, f"/v1/experiments{query}").raise_for_status()

    def leave(port):
        for _ in range(leavers):
            with socket.create_connection(("127.0.0.1", port)) as caller:
                caller.sendall(b"GET /v1/experiments HTTP/1.1\r\nHost: localhost\r\n\r\n")
        # Whatever the server still does for them is counted.
        time.sleep(1)

    def process_ms(ask, port):
        before = time.process_time()
        ask(port)
        return 1000 * (time.process_time() - before)

    requests = {
        "The first page of 50": page("?limit=50"),
        "A later page of 50": page("?limit=50&after=e9"),
        f"{leavers} callers who ask for all, and leave": leave,
    }
    print("| GET /v1/experiments | CPU ms for 1,000 | For 10,000 | Ratio |\n|---|--:|--:|--:|")
    with serving(copies(1_000)) as small, serving(copies(10_000)) as large:
        ports = [int(url.rpartition(":")[2]) for url in (small, large)]
        for port in ports:
            page("?limit=5")(port)
        for name, ask in requests.items():
            pairs = [[process_ms(ask, port) for port in ports] for _ in range(runs)]
            few, many = map(statistics.median, zip(*pairs, strict=True))
            print(f"| {name} | {few:,.0f} | {many:,.0f} | {many / few:.2f} |")
        whole = statistics.median(process_ms(page(""), ports[0]) for _ in range(runs))
        print(f"| The whole list | {whole:,.0f} | | |")


def timeline(arms, steps=18_000):
    """An hour of five updates a second, beside a ledger to which a point is never due."""
    names = [f"arm-{number}" for number in range(arms)]
    experiment = parse_experiment("e", {"arms": names})
    pulls = [{names[(step * 7 + it) % arms]: 4 for it in range(2)} for step in range(steps)]
    updates = [Update("e", "", 0, 0, Opened(200 * at + 1, it, it)) for at, it in enumerate(pulls)]
    ledgers = Ledger(), Ledger(timeline=Timeline(due_at=2**62))
    ours, bare = (
        cpu_ms(lambda it: [it.record(u, experiment) for u in updates], it) for it in ledgers
    )
    added = len(pack(ledgers[0])) - len(pack(ledgers[1]))
    print(f"| {arms:,} | {added:,} | {1000 * (ours - bare) / steps:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4, help="of each half of a run")
    parser.add_argument("--rate", type=int, default=200, help="decisions a second")
    parser.add_argument("--brokers", help="a broker to use, in place of starting one")
    parser.add_argument("--api", action="store_true", help="only the list of experiments as JSON")
    options = parser.parse_args()
    if options.api:
        api()
        return
    with nullcontext() if options.brokers else Cluster() as cluster:
        prefix = f"console-{uuid.uuid4().hex[:8]}"
        connection = Connection(brokers=options.brokers or cluster.brokers, prefix=prefix)
        deciding(connection, options.runs, options.seconds, options.rate)
    listing(options.runs)
    print("\n| Timeline: arms | Bytes in a snapshot | µs an update |\n|--:|--:|--:|")
    for arms in (2, 10, 2_000):
        timeline(arms)


if __name__ == "__main__":
    main()
