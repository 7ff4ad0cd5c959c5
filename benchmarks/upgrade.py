"""Upgrade from earlier releases under traffic on real Kafka, with all workers replaced together.

    python -m benchmarks.upgrade [RELEASE ...] [--rate 300] [--seconds 10]

A release is a revision of this repository, or a checkout that has a `.venv`. The default is 0.1.0
and 0.2.0. From 0.2.0 on, an application with the old client and one with the new run throughout,
so each client meets both releases of the worker.

It exits with 1 if the audit finds any damage, or a model, a lock or a conclusion is lost.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from armstream.admin.experiments import read_experiments
from armstream_schemas import Connection
from testkit import load, shop, topics
from testkit.audit import audit
from testkit.fleet import Fleet
from testkit.jars import ROOT
from testkit.kafka import Cluster
from testkit.waiting import wait_for
from testkit.workers import Worker, environment

REVISIONS = ("b8bc3e8", "fe85d5a")
APPLICATION = Path(__file__).with_name("upgrade_application.py")

# The old release teaches each witness that the arm "b", or a high price, is best. It is asked again
# before and after the upgrade. Silence teaches these nothing, so their models stay as they are.
SILENT = {"reward": {"window": "15s", "grace": "500ms", "combine": "sum", "default": None}}
ARMS, X = {"arms": ["a", "c", "b"]}, {"x": {"min": 0, "max": 1}}
PRICED = [{"name": name, "features": {"price": price}} for price, name in enumerate("acb")]
# Each has its definition, and what its contexts hold.
WITNESSES = {
    **{policy: (ARMS | {"policy": policy}, {}) for policy in ("thompson", "ucb", "kl-ucb")},
    "epsilon-greedy": (ARMS | {"policy": {"name": "epsilon-greedy", "k": 10}}, {}),
    **{
        policy: (ARMS | {"policy": policy, "features": X}, {"features": {"x": 0.5}})
        for policy in ("linucb", "kernel-ucb", "ucb-tree")
    },
    "actions": ({"actions": {"price": {"min": 0, "max": 1}}, "baseline": {"price": 0}}, {}),
}
WITNESSES_SINCE_0_2 = {
    "offered": ({"arms": "any"}, ARMS),
    "items": ({"arms": "any", "per_item": {"forget_after": "1d"}}, ARMS | {"item": "story"}),
    "priced": ({"arms": "any", "arm_features": {"price": {"min": 0, "max": 2}}}, {"arms": PRICED}),
    "ranked": (ARMS | {"positions": 2}, {}),
}
# The new release pauses one and concludes the other. Both clients must then serve these arms.
ENDED = {"to-pause": "a", "to-conclude": "b"}
LESSONS, QUESTIONS = 600, 100
# A model that was lost would give the best choice a third of the time.
LEAST_SHARE = 0.55
LOCKED = {"arms": list("abcdefgh"), "lock": "1d", **SILENT}


class Release:
    """An installed release: its programs are in `folder`. `is_first` is true of 0.1.0."""

    def __init__(self, folder):
        self.python, self.command = str(folder / "python"), (str(folder / "armstream"),)
        self.is_first = b"conclude" not in subprocess.check_output([*self.command, "--help"])

    def run(self, connection, *arguments):
        command = [*self.command, *map(str, arguments), "--json"]
        return json.loads(subprocess.check_output(command, env=environment(connection)))


def install(release, folder):
    """The Release of a checkout, or of a revision, which is installed below `folder`."""
    if (ready := Path(release, ".venv", "bin").absolute()).exists():
        return Release(ready)
    source, venv = folder / "source", folder / "venv"
    subprocess.run(["git", "clone", "-q", ROOT, source], check=True)
    subprocess.run(["git", "checkout", "-q", release], cwd=source, check=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [venv / "bin" / "pip", "install", "-q", "-c", "constraints.txt", "."]
    subprocess.run(pip, cwd=source, check=True)
    return Release(venv / "bin")


class Upgrade:
    """One deployment, which goes from the `old` release to this code. `lost` lists what it lost."""

    def __init__(self, old, brokers, folder, running):
        self.old, self.new = old, Release(Path(sys.executable).parent)
        self.connection = Connection(brokers=brokers, prefix=f"upgrade-{time.time_ns()}")
        self.lost, self.shop, self.witnesses = [], None, dict(WITNESSES)
        self._file, self._running, self._applications = folder / "experiments.yaml", running, {}
        self._settings = {}
        self._set_up()
        self.fleet = running.push(Fleet(self.connection, 0))

    def _set_up(self):
        self.old.run(self.connection, "topics", "--partitions", 4)
        file = {"experiments": load.EXPERIMENTS | {"locked": LOCKED}}
        if not self.old.is_first:
            self.shop = shop.Shop(self.connection)
            self.shop.create_topics()
            self._settings["schema_registry"] = self._running.enter_context(self.shop.registry).url
            self.witnesses |= WITNESSES_SINCE_0_2
            file["experiments"] |= shop.RELEASED | dict.fromkeys(ENDED, ARMS | SILENT)
            file["experiments"]["concluded"] = ARMS | SILENT
            file["sources"] = self.shop.sources()
        file["experiments"] |= {name: own | SILENT for name, (own, _) in self.witnesses.items()}
        self._file.write_text(json.dumps(file))
        self.old.run(self.connection, "apply", self._file)

    def start_workers(self, release):
        for _ in range(2):
            worker = Worker(self.connection, command=release.command, **self._settings)
            self.fleet.workers.append(worker)
        self.fleet.settle()

    def teach(self):
        """Reward the best choice of each witness, and conclude an experiment."""
        rewards = []
        for name, decisions in self._ask("lesson", LESSONS, self.witnesses).items():
            for decision in decisions:
                for place in decision.get("ranking") or [decision]:
                    named = {"arm": place["arm"]} if "ranking" in decision else {}
                    reward = {"reward": int(_is_best(place)), **named}
                    rewards.append({"id": decision["id"], "experiment": name, **reward})
        topics.send(self.connection, self.connection.topics.rewards, rewards)
        self.fleet.drain()
        if self.shop:
            self.old.run(self.connection, "conclude", "concluded", "--winner", "b")

    def examine(self, when):
        """Check that every witness gives its best choice. Returns the arms of the locked units."""
        others = {"locked": (LOCKED, {})} | ({"concluded": (ARMS, {})} if self.shop else {})
        answers = self._ask(when, QUESTIONS, self.witnesses | others)
        locks = {
            decision["id"].split("-")[1]: decision["arm"] for decision in answers.pop("locked")
        }
        shares = {name: sum(map(_is_best, answers[name])) / QUESTIONS for name in answers}
        print(f"shares of the best choice {when}: {shares}", flush=True)
        least = dict.fromkeys(shares, LEAST_SHARE) | {"concluded": 1}
        self.lost += [f"{name} {when}" for name in shares if shares[name] < least[name]]
        return locks

    def start_applications(self):
        for name, release in (("old", self.old), ("new", self.new)) if self.shop else ():
            command = [release.python, "-I", APPLICATION, f"{name}-client"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen(command, env=environment(self.connection), **pipes)
            self._applications[name] = self._running.enter_context(process)
            self._running.callback(process.kill)

    def replace_workers(self):
        """As the chart does: set up with the new release, stop all workers, and start new ones."""
        self.new.run(self.connection, "topics")
        changes = self.new.run(self.connection, "apply", self._file)["changes"]
        changed = [change["name"] for change in changes if change["action"] != "unchanged"]
        self.lost += [f"apply changed {name}" for name in changed]
        # An upgrade may come with an edit, which the old workers see before they are stopped.
        self._edit(self.witnesses | load.EXPERIMENTS, min_exploration=0.02)
        time.sleep(2)
        for worker in list(self.fleet.workers):
            self.fleet.stop(worker)
        # Until the windows that were open are overdue.
        time.sleep(load.WINDOW + load.GRACE)
        self.start_workers(self.new)

    def end_experiments(self):
        if self.shop:
            self._edit(["to-pause"], paused=True)
            self.new.run(self.connection, "conclude", "to-conclude", "--winner", "b")

    def stop_applications(self):
        """Returns the arms that they served, as rows for the audit."""
        served = []
        for name, process in self._applications.items():
            output, _ = process.communicate()
            if process.returncode:
                raise RuntimeError(f"the application with the {name} client failed")
            decisions = json.loads(output)
            served += [
                (each["experiment"], each["id"], "served", each["arm"]) for each in decisions
            ]
            local = [each for each in decisions if each["local"]]
            for experiment, arm in ENDED.items():
                last = [each for each in local if each["experiment"] == experiment][-3:]
                if any(each["arm"] != arm or each["reason"] == "policy" for each in last):
                    self.lost.append(f"the end of {experiment}, in the {name} client")
            slowest = max(each["seconds"] for each in local)
            print(f"{name} client: {len(decisions):,} decisions, locally within {slowest:.2f} s")
        return served

    def _edit(self, names, **changes):
        file = json.loads(self._file.read_text())
        for name in names:
            file["experiments"][name] |= changes
        self._file.write_text(json.dumps(file))
        self.new.run(self.connection, "apply", self._file)

    def _ask(self, word, count, experiments):
        """Send each experiment `count` contexts, and return its decisions."""
        names, answers = self.connection.topics, {name: [] for name in experiments}
        contexts = [
            {"id": f"{word}-{unit}", "experiment": name, "unit": unit, **fields}
            for unit in range(count)
            for name, (_, fields) in experiments.items()
        ]

        def decisions():
            found = topics.read(self.connection, names.decisions)
            own = [decision for decision in found if decision["id"].startswith(f"{word}-")]
            return len(own) == len(contexts) and own

        topics.send(self.connection, names.contexts, contexts)
        for decision in wait_for(decisions, f"the decisions called {word}", every=0.5):
            answers[decision["experiment"]].append(decision)
        return answers


def _is_best(choice):
    return choice["action"]["price"] > 2 / 3 if choice.get("action") else choice["arm"] == "b"


def upgrade_from(release, brokers, options):
    """Returns what was lost."""
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        upgrade = Upgrade(install(release, folder), brokers, folder, running)
        connection, fleet = upgrade.connection, upgrade.fleet
        print(f"From {release}", flush=True)
        upgrade.start_workers(upgrade.old)
        upgrade.teach()
        locks = upgrade.examine("before")

        traffic = load.Load(connection, options.rate)
        if upgrade.shop:
            traffic.add([shop.Shoppers("shop", upgrade.shop, options.rate)])
        running.callback(traffic.stop)
        traffic.start()
        upgrade.start_applications()
        time.sleep(options.seconds)
        upgrade.replace_workers()
        if upgrade.examine("after") != locks:
            upgrade.lost.append("locks")
        upgrade.end_experiments()
        time.sleep(options.seconds)
        served = upgrade.stop_applications()
        traffic.finish()

        fleet.drain()
        samples, experiments = fleet.samples(), read_experiments(connection)
        found = audit(connection, experiments, samples, traffic.arrivals, served, shop=upgrade.shop)
    print(found, flush=True)
    return [f"{what}, from {release}" for what in (*upgrade.lost, *found.damage)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="*", default=REVISIONS, help="revisions or checkouts")
    parser.add_argument("--rate", type=int, default=300, help="contexts a second")
    parser.add_argument("--seconds", type=float, default=10, help="of traffic on each release")
    options = parser.parse_args()
    with Cluster() as cluster:
        lost = [
            what for old in options.releases for what in upgrade_from(old, cluster.brokers, options)
        ]
    print(f"DAMAGED: {lost}" if lost else "0 lost, 0 doubled; every model, ledger and lock is kept")
    return bool(lost)


if __name__ == "__main__":
    sys.exit(main())
