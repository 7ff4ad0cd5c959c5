"""A real Apache Kafka cluster on 127.0.0.1, in a temporary folder."""

import atexit
import base64
import os
import random
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

from armstream_schemas import Connection
from testkit.jars import POM, classpath
from testkit.waiting import wait_for

# Starts quickly and stays small. To measure speed, pass FAST_JVM instead.
QUICK_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
FAST_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")

_LOGGING = (
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
)
_PROPERTIES = {
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    # A killed node is noticed, and may register again, after this long.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 32 * 2**20,
    "log.initial.task.delay.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    "num.io.threads": 4,
    "num.network.threads": 2,
}
_given_ports = set()


def free_port():
    """A port below the ephemeral range, so that no client takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        # One that was given out may not be bound yet.
        if port not in _given_ports:
            _given_ports.add(port)
            return port


class Cluster:
    """Use it in a `with` block. Nodes are numbered from 0.

    `properties` adds to or replaces the brokers' settings. `listeners` maps the names of further
    listeners to their security protocol; `address(name)` then says where they are. Only the first
    `controllers` nodes vote, if that is given. `plugins` are added to the brokers' class path.
    """

    _POM = POM
    _STARTED = "Kafka Server started"

    def __init__(
        self,
        nodes=1,
        *,
        properties=None,
        jvm=QUICK_JVM,
        listeners=None,
        controllers=None,
        plugins=(),
    ):
        self.nodes = nodes
        self._controllers = controllers or nodes
        self._plugins = plugins
        self._properties = properties or {}
        self._jvm = jvm
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._ports = {name: [free_port() for _ in range(nodes)] for name in self._protocols}
        self._processes = {}
        self.brokers = self.address("PLAINTEXT")

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="armstream-kafka-"))
        atexit.register(self.close)
        try:
            self._prepare()
            self.start(*range(self.nodes))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for node in list(self._processes):
            self.kill(node)
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.close)

    def address(self, listener):
        return ",".join(f"127.0.0.1:{port}" for port in self._ports[listener])

    def connection(self, partitions=4, **settings):
        """A connection under a fresh prefix, with its topics made."""
        from armstream.admin.topics import create_topics

        prefix = f"t{uuid.uuid4().hex[:10]}"
        connection = Connection(**{"brokers": self.brokers, "prefix": prefix, **settings})
        create_topics(connection, partitions)
        return connection

    def pid(self, node=0):
        return self._processes[node].pid

    def kill(self, node=0):
        """kill -9."""
        process = self._processes.pop(node)
        process.kill()
        process.wait()

    def start(self, *nodes):
        """Start these nodes (node 0 if none is named) and wait until they serve."""
        nodes = nodes or (0,)
        for node in nodes:
            with self._log(node).open("w") as log:
                self._processes[node] = self._java(["kafka.Kafka", self._config(node)], log)
        for node in nodes:
            wait_for(lambda node=node: self._has_started(node), f"node {node}", timeout=240)

    def move(self, port, node=0):
        """Start a killed node again, on another port."""
        self._ports["PLAINTEXT"][node] = port
        self.brokers = self.address("PLAINTEXT")
        settings = self._settings(node)
        self._config(node).write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        self.start(node)

    def log(self, node=0):
        """The node's warnings and errors since it last started."""
        return self._log(node).read_text(errors="replace")

    def _has_started(self, node):
        if self._processes[node].poll() is not None:
            raise RuntimeError(f"node {node} ended:\n{self.log(node)[-4000:]}")
        return self._STARTED in self.log(node)

    def _prepare(self):
        cluster_id = base64.urlsafe_b64encode(b"a" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        for node in range(self.nodes):
            self._configure(node, self._settings(node))
            command = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c"]
            with self._log(node).open("w") as log:
                if self._java([*command, self._config(node)], log).wait():
                    raise RuntimeError(f"node {node} was not formatted:\n{self.log(node)}")

    def _configure(self, node, settings):
        self._config(node).write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    def _settings(self, node):
        urls = {name: f"{name}://127.0.0.1:{ports[node]}" for name, ports in self._ports.items()}
        voters = [f"{at}@127.0.0.1:{port}" for at, port in enumerate(self._ports["CONTROLLER"])]
        is_controller = node < self._controllers
        if not is_controller:
            del urls["CONTROLLER"]
        replicas, in_sync = min(self.nodes, 3), min(self.nodes, 2)
        return {
            **_PROPERTIES,
            "process.roles": "broker,controller" if is_controller else "broker",
            "node.id": node,
            "log.dirs": self.folder / f"data-{node}",
            "controller.quorum.voters": ",".join(voters[: self._controllers]),
            "listeners": ",".join(urls.values()),
            "advertised.listeners": ",".join(urls.values()),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "transaction.state.log.min.isr": in_sync,
            **self._properties,
        }

    def _java(self, arguments, log):
        path = os.pathsep.join([classpath(self._POM), *map(str, self._plugins)])
        command = ["java", *self._jvm, *_LOGGING, "-cp", path, *arguments]
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder
        )

    def _config(self, node):
        return self.folder / f"node-{node}.properties"

    def _log(self, node):
        return self.folder / f"node-{node}.log"
