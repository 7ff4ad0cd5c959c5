"""The long fault run: deal faults under load on real Kafka, then audit the topics.

    python -m benchmarks.faults [--contexts 2000000] [--faults 200] [--brokers 3] [--rate 1000]

It goes on until both counts are reached, and exits with 1 if the audit finds any damage.
"""

import argparse
import random
import sys
import time

from testkit import faults
from testkit.adjustable import AdjustableCluster

# One round of the run. Faults that need a JVM to start are the slowest, so they are the rarest.
ROUND = {
    faults.kill_worker: 12,
    faults.terminate_worker: 6,
    faults.pause_worker: 4,
    faults.add_or_remove_worker: 8,
    faults.lose_group_offsets: 4,
    faults.lag_one_shard: 3,
    faults.deliver_requests_late: 3,
    faults.break_connections: 3,
    faults.delay_requests: 2,
    faults.registry_outage: 2,
    faults.starve_worker: 2,
    faults.throttle_workers: 1,
    faults.worker_outage: 1,
    faults.relearn_and_kill: 1,
    faults.void_and_kill: 1,
    faults.compact_state: 1,
    faults.kill_leader: 1,
    faults.restart_brokers: 1,
}


def plan(brokers, seed):
    """Each kind of fault once, so that a short run has them all, and then rounds without end."""
    rng = random.Random(seed)
    deck = [fault for fault, times in ROUND.items() for _ in range(times)]
    if brokers < 3:
        deck.remove(faults.kill_leader)
    kinds = list(dict.fromkeys(deck))
    yield from rng.sample(kinds, len(kinds))
    while True:
        yield from rng.sample(deck, len(deck))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--contexts", type=int, default=2_000_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--brokers", type=int, default=3, choices=[1, 3])
    parser.add_argument("--rate", type=int, default=1_000, help="contexts a second")
    parser.add_argument("--commit-interval-ms", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    with AdjustableCluster(nodes=options.brokers) as cluster:
        settings = {"everything": True, "commit_interval_ms": options.commit_interval_ms}
        with faults.FaultRun(cluster, options.rate, options.seed, **settings) as run:
            began = time.monotonic()

            def say(words):
                print(f"{time.monotonic() - began:5.0f} s  {words}", flush=True)

            upcoming = plan(options.brokers, options.seed)
            while run.dealt.total() < options.faults or run.load.contexts < options.contexts:
                run.catch_up()
                dealt, sent = run.dealt.total(), run.load.contexts
                if dealt * options.contexts > sent * options.faults:
                    # The faults are spread over the contexts, as more of them would slow the run.
                    time.sleep(1)
                    continue
                fault = next(upcoming)
                progress = f"{sent:9,} contexts, backlog {run.backlog():7,.0f}"
                say(f"{progress}, fault {dealt + 1:3}: {fault.__name__}")
                run.deal(fault)
            say(f"{run.load.contexts:,} contexts; waiting for the last windows and dead letters")
            found = run.finish(until_none_wait=True, say=say)
        say(f"{run.dealt.total()} faults: {dict(run.dealt)}")
        print(f"{run.load.aborts:,} input transactions were aborted")
        print(found)
    print("DAMAGED" if found.damage else "0 lost, 0 doubled, and the ledgers equal the outcomes")
    return bool(found.damage)


if __name__ == "__main__":
    sys.exit(main())
