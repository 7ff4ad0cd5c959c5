"""How soon decisions resume after a worker is stopped or killed.

    python -m benchmarks.faults_resume [--pending 100000] [--runs 3]

Two workers with default settings share four slots, and the one that ends holds `--pending`
decisions. Probes go to every slot all the time. The figure is the time from the signal until a
read_committed reader has the decision of the probe that waited longest, of those still to come.
"""

import argparse
import json
import random
import signal
import statistics
import time
import uuid

from armstream.admin.experiments import apply_experiments
from armstream.runtime.settings import WorkerSettings
from testkit import topics
from testkit.fleet import Fleet
from testkit.kafka import FAST_JVM, Cluster
from testkit.waiting import PATIENCE, wait_for

FEATURES = [f"x{number}" for number in range(8)]
EXPERIMENT = {
    "arms": list("abcdefghij"),
    "features": {name: {"min": 0, "max": 1} for name in FEATURES},
    "reward": {"window": "6h"},
}
GROUP_TIMEOUT_MS = WorkerSettings().group_timeout_ms
PROBES_IN_A_TICK = 8


def context():
    features = {name: round(random.random(), 3) for name in FEATURES}
    return {"id": str(uuid.uuid4()), "experiment": "resume", "features": features}


class Probes:
    """Notes when each probe was sent, and when its decision was read."""

    def __init__(self, connection, reader):
        self.sent, self.read = {}, {}
        self._producer = topics.producer(connection)
        self._topic, self._reader = connection.topics.contexts, reader

    def send_for(self, seconds):
        """Send for this long, and wait for every decision."""
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            for probe in (context() for _ in range(PROBES_IN_A_TICK)):
                self._producer.produce(self._topic, json.dumps(probe), probe["id"])
                self.sent[probe["id"]] = now
            self._take()
        self._producer.flush(PATIENCE)
        wait_for(self._take, "the probes' decisions", every=0)

    def _take(self):
        for record in self._reader.poll():
            if (id := record.key.decode()) in self.sent:
                self.read[id] = time.monotonic()
        return len(self.read) == len(self.sent)


def resume_seconds(fleet, reader, how):
    victim, probes = fleet.workers[0], Probes(fleet.connection, reader)
    probes.send_for(2)
    pending, signalled = victim.metric("armstream_pending_decisions"), time.monotonic()
    victim.process.send_signal(how)
    probes.send_for(3)
    # Earlier probes say nothing about the signal, and the first wait for their producer to start.
    affected = (id for id, read in probes.read.items() if read > signalled)
    slowest = max(affected, key=lambda id: probes.read[id] - probes.sent[id])
    victim.exit_code()
    fleet.retire(victim)
    fleet.add()
    fleet.settle()
    return probes.read[slowest] - signalled, pending


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pending", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    targets = {signal.SIGTERM: 3, signal.SIGKILL: GROUP_TIMEOUT_MS / 1000 + 5}

    with Cluster(jvm=FAST_JVM) as cluster:
        connection, total = cluster.connection(), 2 * options.pending
        apply_experiments(connection, {"resume": EXPERIMENT})
        topics.send(connection, connection.topics.contexts, (context() for _ in range(total)))
        with (
            Fleet(connection, 2, group_timeout_ms=GROUP_TIMEOUT_MS) as fleet,
            topics.Reader(connection, connection.topics.decisions) as reader,
        ):
            wait_for(lambda: fleet.metric("armstream_pending_decisions") == total, "the decisions")
            for _ in reader.to_end():
                pass
            print("| Signal | Pending on that worker | Median s | Range s | Target s |")
            print("|---|---|---|---|---|")
            for how, target in targets.items():
                runs = [resume_seconds(fleet, reader, how) for _ in range(options.runs)]
                times, held = zip(*runs, strict=True)
                print(
                    f"| {how.name} | {statistics.median(held):,.0f} "
                    f"| {statistics.median(times):.1f} | {min(times):.1f} to {max(times):.1f} "
                    f"| {target:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
