"""Regret through Apache Kafka and four workers, beside the simulator's at the same delay.

    python -m benchmarks.kafka_regret

The delay is measured in each run: the decisions made between a decision and its outcome. All else
that Kafka costs (a model on its way to other workers, pulls unknown to them) shows as regret.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict

import numpy as np

from armstream.offline.simulation.race import Settings, Simulation
from armstream_producers.worlds import WORLDS
from testkit import topics
from testkit.fleet import Fleet
from testkit.kafka import Cluster
from testkit.workers import ARMSTREAM, environment

RACES = {"a": ["thompson", "ucb"], "smooth": ["kernel-ucb", "ucb-tree"]}
WORKERS = 4
TOLERANCE = 0.15
SIMULATED_RUNS = 4  # For each run through Kafka.


def play(connection, world, seed, options):
    """Each policy's result, as `armstream traffic` gives it."""
    arguments = [f"--policy={policy}" for policy in RACES[world]]
    arguments += [f"--world={world}", f"--experiment={world}-{seed}", f"--seed={seed}"]
    arguments += [f"--{name}={getattr(options, name)}" for name in ("rounds", "rate", "window")]
    command = [*ARMSTREAM, "traffic", *arguments, "--timeout=120", "--json"]
    done = subprocess.run(command, env=environment(connection), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)["results"]


def delays(connection):
    """Each experiment's mean delay in rounds, over the outcomes that came while it still played."""
    times = defaultdict(list)
    for record in topics.records(connection, connection.topics.outcomes):
        outcome = json.loads(record.value)
        times[outcome["experiment"]].append((outcome["time"], record.timestamp))
    found = {}
    for name, pairs in times.items():
        decided, closed = np.array(sorted(pairs)).T
        waited = decided.searchsorted(closed) - np.arange(len(decided))
        found[name] = round(waited[closed < decided[-1]].mean())
    return found


def compare(world, policy, runs, delay_of, rounds):
    """Print a row of the table, and return whether it is within the tolerance."""
    waits = [delay_of[run["experiment"]] for run in runs]
    simulated = []
    for seed, delay in enumerate(waits):
        settings = Settings(rounds=rounds, runs=SIMULATED_RUNS, seed=seed, delay=delay)
        simulated += [*Simulation([WORLDS[world]()], policy, settings).play().curves[:, -1]]
    real = [run["regret"] for run in runs]
    ratio = np.mean(real) / np.mean(simulated)
    # A reward that missed its window carried no truth, so its regret is not counted.
    uncounted = sum(run["without_truth"] for run in runs) / (rounds * len(runs))
    cells = [f"`{world}`", f"`{policy}`", f"{np.mean(waits):,.0f}", mean(real), mean(simulated)]
    print("|", " | ".join([*cells, f"{ratio:.2f}", f"{uncounted:.1%}"]), "|", flush=True)
    return abs(ratio - 1) <= TOLERANCE and uncounted < 0.01


def mean(values):
    return f"{np.mean(values):,.0f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--world", choices=RACES, action="append", help="repeatable; default: all")
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--rate", type=int, default=200, help="contexts a second for each policy")
    parser.add_argument("--window", default="2s")
    options = parser.parse_args()
    if options.runs < 2:
        parser.error("a standard error needs two --runs")

    results = defaultdict(list)
    with Cluster() as cluster:
        connection = cluster.connection(partitions=WORKERS)
        with Fleet(connection, WORKERS, group_timeout_ms=20_000):
            for seed in range(options.runs):
                for world in options.world or RACES:
                    for result in play(connection, world, seed, options):
                        results[world, result["policy"]].append(result)
                        print(result, file=sys.stderr, flush=True)
        delay_of = delays(connection)

    print("| World | Policy | Delay in rounds | Kafka | Simulator | Ratio | Rounds not counted |")
    print("|---|---|--:|--:|--:|--:|--:|")
    within = [compare(*race, runs, delay_of, options.rounds) for race, runs in results.items()]
    if not all(within):
        sys.exit(f"a ratio is more than {TOLERANCE:.0%} from 1, or rewards missed their windows")


if __name__ == "__main__":
    main()
