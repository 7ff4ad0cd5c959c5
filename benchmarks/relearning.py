"""What relearning costs, and what a void leaves: `python -m benchmarks.relearning --help`."""

import argparse
import copy
import json
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from armstream.admin.experiments import apply_experiments, read_experiments
from armstream.admin.voids import period_of, with_void
from armstream_producers import Client
from testkit import topics
from testkit.engine import START, Rig
from testkit.kafka import Cluster
from testkit.relearning import relearn
from testkit.workers import ARMSTREAM, Worker, environment

ARMS = list("abcdef")
DEVICES = ["phone", "desk", "tablet"]
FEATURES = {"device": DEVICES, "age": {"min": 0, "max": 1}}
AT_ONCE = {"window": "1h", "learn": "on_reward", "default": None}
POLICIES = {
    "kernel-ucb": {"features": FEATURES},
    "linucb": {"features": FEATURES, "policy": "linucb"},
    "ucb-tree": {"features": FEATURES, "policy": "ucb-tree"},
    "squarecb, a ranking": {"features": FEATURES, "positions": 2},
    "thompson, by item": {"per_item": True},
}
ROUND, ROUND_MS, BEFORE, AFTER = 100, 5_000, 40, 30
BAD = period_of(START + 15 * ROUND_MS, START + 25 * ROUND_MS)


def fill(connection, count):
    """Write outcomes as workers would have, much faster than they could."""
    epoch, sender = read_experiments(connection)["large"].epoch, topics.producer(connection)
    rng = np.random.default_rng(0)
    for first in range(0, count, 50_000):
        for number, luck in enumerate(rng.random(min(50_000, count - first)).tolist(), first):
            value = (
                f'{{"id":"{number}","experiment":"large","arm":"{ARMS[number % 6]}",'
                f'"probability":0.17,"reason":"policy","epoch":{epoch},"model":1,'
                f'"time":{epoch + number // 1000},'
                f'"features":{{"device":"{DEVICES[number % 7 % 3]}",'
                f'"age":{number % 97 / 97:.2f}}},"reward":{int(luck < 0.1)},"status":"rewarded"}}'
            )
            sender.produce(connection.topics.outcomes, value, str(number))
        sender.flush()


def cost(cluster, count):
    """One slot, so the neighbour shares its learner with the experiment that is relearned."""
    connection, plain = cluster.connection(partitions=1), {"arms": ARMS, "reward": AT_ONCE}
    apply_experiments(connection, {"large": plain | {"keep_features": "all"}, "neighbour": plain})
    fill(connection, count)
    with (
        Worker(connection) as worker,
        Client(connection, local=["neighbour"]) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        worker.ready()
        file, changes, is_over = Path(folder, "large.yaml"), {}, threading.Event()
        file.write_text(json.dumps({"experiments": {"large": plain | {"features": FEATURES}}}))

        def neighbour():
            while not is_over.wait(0.02):
                client.reward(decision := client.decide("neighbour"), 1)
                changes.setdefault(decision.model, time.monotonic())

        (thread := threading.Thread(target=neighbour)).start()
        time.sleep(2)
        began = time.monotonic()
        command = [*ARMSTREAM, "apply", file, "--relearn", "large"]
        process = subprocess.Popen(command, env=environment(connection))
        _, status, usage = os.wait4(process.pid, 0)
        ended = time.monotonic()
        is_over.set()
        thread.join()
    if status:
        raise SystemExit("the command failed")
    moments = [began, *(moment for moment in changes.values() if moment > began), ended]
    print(
        f"{count:,} outcomes: {ended - began:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
        f"{usage.ru_maxrss / 1024:.0f} MiB; the neighbour's longest wait for a model was "
        f"{np.diff(sorted(moments)).max():.2f} s",
        flush=True,
    )


def play(rig, means, rng, rounds, follower=None):
    """Returns the regret. A follower gets the same decisions, as an application's own."""
    regret = 0.0
    for _ in range(rounds):
        contexts = {}
        for number in range(len(rig.decisions), len(rig.decisions) + ROUND):
            device, age = int(rng.integers(3)), round(rng.random(), 2)
            features = {"device": DEVICES[device], "age": age}
            contexts[str(number)] = {"features": features, "item": DEVICES[device]}
            rig.context(str(number), **contexts[str(number)])
        rig.run()
        for decision in rig.decisions[-ROUND:]:
            id, context = decision["id"], contexts[decision["id"]]
            own = means[DEVICES.index(context["item"])]
            if follower:
                made = {key: decision.get(key) for key in ("arm", "probability", "ranking", "time")}
                follower.context(id, **context, decision=made)
            for place, best in zip(
                decision.get("ranking") or [decision], -np.sort(-own), strict=False
            ):
                mean = own[ARMS.index(place["arm"])]
                regret += best - mean
                paid = (rng.random() < mean) != (BAD.span[0] <= rig.now < BAD.span[1])
                arm = {"arm": place["arm"]} if "ranking" in decision else {}
                for each in filter(None, (rig, follower)):
                    each.reward(id, int(paid), **arm)
        for each in filter(None, (rig, follower)):
            each.run(), each.run(ROUND_MS // 2), each.run(ROUND_MS // 2)
    return regret


def regret_after_a_void(settings, seed):
    """After a void, and for the same outcomes if the period had never been learned."""
    rng, definition = np.random.default_rng(seed), {"arms": ARMS, "reward": {"window": "1s"}}
    means, rig, spared = rng.uniform(0.1, 0.5, (3, len(ARMS))), Rig(1), Rig(1)
    rig.apply(**definition | settings)
    spared.apply(**definition | settings, voided=[{"from": BAD.start, "until": BAD.until}])
    play(rig, means, rng, BEFORE, spared)
    relearn(rig, with_void(rig.catalog.entries["e"].experiment, BAD))
    return [play(each, means, copy.deepcopy(rng), AFTER) for each in (rig, spared)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    for name, settings in POLICIES.items() if options.seeds else ():
        runs = np.array([regret_after_a_void(settings, seed) for seed in range(options.seeds)])
        voided, spared = runs.mean(axis=0)
        error = np.diff(runs).std(ddof=1) / len(runs) ** 0.5 / spared
        print(f"{name}: regret after a void is {voided / spared:.2f} ± {error:.2f}", flush=True)
    if options.outcomes:
        with Cluster() as cluster:
            for count in options.outcomes:
                cost(cluster, count)


if __name__ == "__main__":
    main()
