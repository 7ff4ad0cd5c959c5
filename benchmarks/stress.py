"""Backlogs that a worker must get through steadily, exactly and in little memory.

    python -m benchmarks.stress [quota] [starved] [large] [offers] [--scale 1]

quota    20,000 contexts, while the worker may write 100 kB a second
starved  20,000 contexts, while the worker runs 3% of the time
large    12,000 zstd contexts with a repetitive `meta` of 200 KB, in batches that expand to 200 MB
offers   140,000 zstd contexts that each offer 5 of 20 arms

It exits with 1 if the audit finds damage, the worker passes 1 GiB, or it stalls.
"""

import argparse
import random
import re
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from armstream.admin.experiments import apply_experiments, read_experiments
from benchmarks.speed.usage import cpu_seconds
from testkit import topics
from testkit.adjustable import AdjustableCluster
from testkit.audit import audit
from testkit.fleet import Fleet
from testkit.kafka import FAST_JVM
from testkit.waiting import wait_for

ARMS = [f"arm-{number}" for number in range(20)]
ZSTD = {
    "compression.type": "zstd",
    "linger.ms": 1_000,
    "batch.size": 200_000_000,
    "message.max.bytes": 200_000_000,
    "queue.buffering.max.kbytes": 2**31 - 1,
}
MOST_MIB = 1_024
STALL_SECONDS = 120
REPORT_SECONDS = 10


class Case(NamedTuple):
    contexts: int
    meta_bytes: int = 0
    offers: int = 0
    producer: dict | None = None
    quota: int | None = None
    cpu_share: float | None = None


CASES = {
    "quota": Case(20_000, quota=100_000),
    "starved": Case(20_000, cpu_share=0.03),
    "large": Case(12_000, meta_bytes=200_000, producer=ZSTD),
    "offers": Case(140_000, offers=5, producer=ZSTD),
}


def contexts(case, count):
    rng, meta = random.Random(0), {"padding": "x" * case.meta_bytes}
    for id in range(count):
        context = {"id": str(id), "experiment": "stress"}
        context |= {"meta": meta} if case.meta_bytes else {}
        yield context | ({"arms": rng.sample(ARMS, case.offers)} if case.offers else {})


def follow(connection, count):
    """Print the progress that a reader sees. Returns the seconds in all, and the longest gap."""
    began = last = reported = time.monotonic()
    decided = longest = 0
    with topics.Reader(connection, connection.topics.decisions) as reader:
        while decided < count and longest < STALL_SECONDS:
            arrived, now = len(reader.poll(0.2)), time.monotonic()
            decided, longest = decided + arrived, max(longest, now - last)
            last = now if arrived else last
            if now - reported >= REPORT_SECONDS:
                reported = now
                print(f"{now - began:5.0f} s {decided:9,} of {count:,} decided", flush=True)
    return now - began, longest


def peak_mib(worker):
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) / 1024


def run(name, case, count, window):
    """Returns whether the worker passed."""
    with AdjustableCluster(jvm=FAST_JVM) as cluster:
        connection = cluster.connection()
        experiment = {"arms": ARMS, "reward": {"window": window}}
        apply_experiments(connection, {"stress": experiment})
        if case.quota:
            cluster.limit_workers(case.quota)
        backlog = contexts(case, count)
        topics.send(connection, connection.topics.contexts, backlog, config=case.producer)
        fleet = Fleet(connection, 1, group_timeout_ms=10_000)
        [worker] = fleet.workers
        # Python would need minutes to start on so small a share.
        wait_for(lambda: worker.status("/healthz"), "the worker to start", every=0.01)
        with worker.starved(case.cpu_share) if case.cpu_share else nullcontext():
            seconds, gap = follow(connection, count)
        with fleet:
            fleet.drain(timeout=1_200)
            found = audit(connection, read_experiments(connection), fleet.samples())
            restores, peak = worker.metric("armstream_restores_total"), peak_mib(worker)
            cpu = cpu_seconds(worker.pid)
    print(
        f"{name}: {count:,} decided in {seconds:.0f} s, longest gap {gap:.1f} s, "
        f"{restores - fleet.slots:.0f} failed steps, {cpu:.0f} CPU s, peak {peak:.0f} MiB, "
        f"audit {found if found.damage else 'exact'}",
        flush=True,
    )
    return not found.damage and peak < MOST_MIB and gap < STALL_SECONDS


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--scale", type=float, default=1, help="times the contexts")
    parser.add_argument("--window", default="5s", help="how long decisions stay pending")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    passed = [
        run(name, CASES[name], round(CASES[name].contexts * options.scale), options.window)
        for name in options.cases
    ]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
