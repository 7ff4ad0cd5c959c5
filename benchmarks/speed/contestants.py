"""Start and stop the programs that are measured."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from armstream.admin.experiments import apply_experiments
from armstream.runtime.settings import WorkerSettings
from benchmarks.speed import usage
from benchmarks.speed.audit import WrongOutput
from benchmarks.speed.bench import SLOTS
from benchmarks.speed.workload import NAME, arm_names, experiment
from testkit.jars import ROOT
from testkit.topics import end_offsets
from testkit.waiting import PATIENCE
from testkit.workers import ARMSTREAM, Worker, environment

PEERS = Path(__file__).with_name("peers")
# The contestant that is an earlier release of armstream.
EARLIER = "earlier"


class Armstream:
    """One worker as shipped, on the experiments that it is given.

    `release` is the folder of another release, which has its own `.venv`.
    """

    stalls_on_open_transactions = False

    def __init__(self, connection, experiments, release=None, **settings):
        self.connection = connection
        self._command = (str(release / ".venv/bin/armstream"),) if release else ARMSTREAM
        self._settings = settings
        # The CPU time that the worker has spent on being asked what it has learned.
        self.scrape_seconds = 0.0
        self.experiments = list(experiments)
        self.arms = experiments[self.experiments[0]]["arms"]
        self.apply(experiments)
        self.start()

    def start(self):
        self.worker = shipped_worker(self.connection, command=self._command, **self._settings)
        return self.worker

    @property
    def process(self):
        return self.worker.process

    def apply(self, experiments):
        if self._command == ARMSTREAM:
            apply_experiments(self.connection, experiments)
            return
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            print(json.dumps({"experiments": experiments}), file=file, flush=True)
            command, variables = [*self._command, "apply", file.name], environment(self.connection)
            subprocess.run(command, env=variables, stdout=subprocess.DEVNULL, check=True)

    def cpu_seconds(self):
        return usage.cpu_seconds(self.process.pid)

    def wait_until_learned(self, outcomes):
        """Scrape only when snapshots have stopped, because the worker pays for each scrape."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            self.wait_for_snapshots()
            before = self.cpu_seconds()
            learned = self.worker.metric("armstream_arm_outcomes")
            self.scrape_seconds += self.cpu_seconds() - before
            if learned == outcomes:
                return
        raise WrongOutput(f"the ledger holds {learned:.0f} outcomes, not {outcomes}")

    def wait_for_snapshots(self):
        before, topic = None, self.connection.topics.policies
        while before != (before := end_offsets(self.connection, topic)):
            time.sleep(0.6)

    def log(self):
        return self.worker.log()

    def close(self):
        self.worker.close()


class Peer:
    """A program from `peers/`."""

    experiments = (NAME,)
    arms = arm_names()
    stalls_on_open_transactions = False

    def __init__(self, connection, program, settings=()):
        self.connection = connection
        self._folder = tempfile.TemporaryDirectory(prefix="armstream-peer-")
        self._log = Path(self._folder.name, "log")
        arguments = connection.brokers, connection.prefix, Path(self._folder.name, "state")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*program, *arguments, *settings], stdout=log, stderr=log, cwd=ROOT
            )

    def cpu_seconds(self):
        """Compiling is left out, so that a JVM is measured as if it had run for days."""
        return usage.cpu_seconds(self.process.pid) - usage.compiler_seconds(self.process.pid)

    def wait_until_learned(self, outcomes):
        """A peer learns an outcome before it writes it."""

    def log(self):
        return self._log.read_text(errors="replace")

    def close(self):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()


class Quix(Peer):
    # It reads the two inputs in order of time, so an open transaction on one holds up the other.
    stalls_on_open_transactions = True


def shipped_worker(connection, **settings):
    """A worker without the short group timeout that the test kit gives it."""
    timeout = WorkerSettings.model_fields["group_timeout_ms"].default
    return Worker(connection, group_timeout_ms=timeout, **settings)


def armstream(policy="thompson", *, release=None, **settings):
    return lambda connection: Armstream(connection, {NAME: experiment(policy, **settings)}, release)


def many_experiments(count, window="5s"):
    # Under steady traffic the driver shares the cores, and may be seconds late with a reward.
    definitions = {f"e{number}": experiment(window=window) for number in range(count)}
    return lambda connection: Armstream(connection, definitions)


@cache
def _kafka_streams():
    project = PEERS / "kafka_streams"
    build = ["compile", "dependency:copy-dependencies"]
    subprocess.run(["mvn", "-q", "-B", *build], cwd=project, stdout=sys.stderr, check=True)
    return [
        "java",
        "-XX:-UseDynamicNumberOfCompilerThreads",  # so that their time can be read
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        f"-Djava.io.tmpdir={project}/target",  # RocksDB unpacks its library there
        *("-cp", f"{project}/target/classes:{project}/target/dependency/*"),
        "peer.Job",
    ]


@cache
def _quix():
    """Quix Streams needs an older confluent-kafka than ours, and so its own environment."""
    python = ROOT / ".cache/quix/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
    install = ["install", "-q", "--disable-pip-version-check", "-r", "quix-requirements.txt"]
    subprocess.run([python, "-m", "pip", *install], cwd=PEERS, stdout=sys.stderr, check=True)
    return [python, "-m", "benchmarks.speed.peers.quix"]


CONTESTANTS = {
    "armstream": armstream(),
    "armstream-ucb-tree": armstream("ucb-tree", features=True),
    "armstream-kernel-ucb": armstream("kernel-ucb", features=True),
    "kafka-streams": lambda connection, settings=(): Peer(connection, _kafka_streams(), settings),
    "kafka-streams-memory": lambda connection, settings=(): Peer(
        connection, _kafka_streams(), ["store=memory", *settings]
    ),
    "kafka-streams-10ms": lambda connection: Peer(
        connection, _kafka_streams(), ["commit.interval.ms=10"]
    ),
    "quix": lambda connection: Quix(connection, _quix()),
    "faust": lambda connection: Peer(
        connection, [sys.executable, "-m", "benchmarks.speed.peers.plain_faust"]
    ),
}


@contextmanager
def started(bench, start, slots=SLOTS):
    """Run `start(connection)` on fresh topics. If anything goes wrong, show its log."""
    with bench.topics(slots) as connection:
        contestant = start(connection)
        try:
            yield contestant
        except Exception:
            print(f"The contestant's log ends:\n{contestant.log()[-4000:]}", file=sys.stderr)
            raise
        finally:
            contestant.close()
