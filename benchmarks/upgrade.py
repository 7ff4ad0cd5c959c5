"""A rolling upgrade under traffic on real Kafka, a rollback, and the upgrade again.

    python -m benchmarks.upgrade [--old-command PATH | --old-commit b8bc3e8] [--rate 300]

It exits with 1 if the audit finds any damage, or a model, a ledger or a lock is lost.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from armstream.admin.experiments import read_experiments
from armstream.model import Model
from armstream.runtime.reader import read_state
from armstream_schemas import Connection
from testkit import load, topics
from testkit.audit import audit
from testkit.fleet import Fleet
from testkit.jars import ROOT
from testkit.kafka import Cluster
from testkit.waiting import wait_for
from testkit.workers import ARMSTREAM, Worker, environment

# The releases of the two workers at each stage.
STAGES = ("old new", "new new", "new old", "old old", "old new", "new new")
POLICIES = ("thompson", "ucb", "kl-ucb", "epsilon-greedy", "linucb", "kernel-ucb", "ucb-tree")
# These are taught once, by the old release. Silence teaches nothing, so their models stay as is.
WITNESSES = {
    policy: {
        "arms": ["a", "b"],
        "features": {"x": {"min": 0, "max": 1}},
        "policy": policy,
        "lock": "1d",
        "reward": {"window": "3s", "combine": "sum", "range": [0, 4], "default": None},
    }
    for policy in POLICIES
}
UNITS = 20


def install(commit, folder):
    """Install a commit of this repository, and return its `armstream`."""
    source, venv = folder / "source", folder / "venv"
    subprocess.run(["git", "clone", "-q", ROOT, source], check=True)
    subprocess.run(["git", "checkout", "-q", commit], cwd=source, check=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [venv / "bin" / "pip", "install", "-q", "-c", "constraints.txt", "."]
    subprocess.run(pip, cwd=source, check=True)
    return venv / "bin" / "armstream"


def run(command, connection, *arguments):
    command = [*command, *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command, env=environment(connection)))


def observe(connection, stage):
    """Ask each witness about every unit. Returns the units' arms and the models' predictions."""
    names = connection.topics
    contexts = [
        {"id": f"{stage}-{unit}", "experiment": name, "unit": unit, "features": {"x": unit / UNITS}}
        for name in WITNESSES
        for unit in range(UNITS)
    ]
    if stage == 0:
        rewards = [
            {"id": it["id"], "experiment": it["experiment"], "reward": 4 ** (it["unit"] % 2)}
            for it in contexts
        ]
        topics.send(connection, names.rewards, rewards)
    topics.send(connection, names.contexts, contexts)

    def learned():
        reports = run(ARMSTREAM, connection, "status")["experiments"]
        counts = [
            sum(arm["outcomes"] for arm in it["arms"]) for it in reports if it["name"] in WITNESSES
        ]
        return counts == [UNITS * (stage + 1)] * len(WITNESSES)

    wait_for(learned, "the witnesses' ledgers to count every outcome so far", every=1)
    arms = {
        (it["experiment"], it["id"].partition("-")[2]): it["arm"]
        for it in topics.read(connection, names.decisions)
        if it["experiment"] in WITNESSES and it["id"].startswith(f"{stage}-")
    }
    experiments, snapshots = read_state(connection)
    models = [Model(experiments[name], snapshots[name].model) for name in WITNESSES]
    return arms, np.array([it.predict(it.encode([b'{"x": 0.5}'], 0)[0]) for it in models])


def roll(connection, commands, file, options):
    """Go through the stages, and return what was lost."""
    run(commands["old"], connection, "topics")
    run(commands["old"], connection, "apply", file)
    lost, traffic = [], load.Load(connection, options.rate)
    with ExitStack() as running:
        fleet = Fleet(connection, 0)
        running.push(fleet)
        running.callback(traffic.stop)
        fleet.workers += [Worker(connection, command=commands["old"]) for _ in range(2)]
        fleet.settle()
        first_arms, first_predictions = observe(connection, 0)
        if not first_predictions.any(axis=(1, 2)).all():
            raise RuntimeError("the old release left a witness untaught")
        traffic.start()
        changes = run(commands["new"], connection, "apply", file)["changes"]
        lost += [f"apply changed {it['name']}" for it in changes if it["action"] != "unchanged"]
        for stage, releases in enumerate(STAGES, 1):
            fleet.stop(fleet.workers[0])
            fleet.workers.append(Worker(connection, command=commands[releases.split()[1]]))
            fleet.settle()
            time.sleep(options.seconds)
            arms, predictions = observe(connection, stage)
            kept = {
                "locks": arms == first_arms,
                "models": np.allclose(predictions, first_predictions),
            }
            lost += [f"{what} at stage {stage}" for what in kept if not kept[what]]
            print(f"{stage} {releases}: {traffic.contexts:,} contexts, kept: {kept}", flush=True)
        traffic.finish()
        fleet.drain()
        experiments = read_experiments(connection)
        found = audit(connection, experiments, fleet.samples(), traffic.acknowledged)
    print(found)
    return lost + list(found.damage)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--old-command", help="the path of the old release's `armstream`")
    parser.add_argument("--old-commit", default="b8bc3e8", help="to install if there is no command")
    parser.add_argument("--brokers", help="by default, one is started")
    parser.add_argument("--rate", type=int, default=300, help="contexts a second")
    parser.add_argument("--seconds", type=float, default=10, help="the least time in each stage")
    options = parser.parse_args()

    with ExitStack() as opened:
        folder = Path(opened.enter_context(tempfile.TemporaryDirectory()))
        old = options.old_command or install(options.old_commit, folder)
        commands = {"old": ("env", "-u", "PYTHONPATH", str(old)), "new": ARMSTREAM}
        file = folder / "experiments.yaml"
        file.write_text(json.dumps({"experiments": load.EXPERIMENTS | WITNESSES}))
        brokers = options.brokers or opened.enter_context(Cluster()).brokers
        connection = Connection(brokers=brokers, prefix=f"upgrade-{time.time_ns()}")
        lost = roll(connection, commands, file, options)
    print(f"DAMAGED: {lost}" if lost else "0 lost, 0 doubled; every model, ledger and lock is kept")
    return bool(lost)


if __name__ == "__main__":
    sys.exit(main())
