"""One broker of the oldest supported Apache Kafka. Its transactions need ZooKeeper."""

from testkit.jars import OLDEST_POM
from testkit.kafka import Cluster, free_port

_KRAFT_SETTINGS = ("process.roles", "node.id", "controller.")


class OldestCluster(Cluster):
    _POM = OLDEST_POM
    _STARTED = "[KafkaServer id=0] started"

    def _prepare(self):
        port, node = free_port(), "zookeeper"
        zookeeper = {
            "dataDir": self.folder / node,
            "clientPortAddress": "127.0.0.1",
            "clientPort": port,
            "admin.enableServer": "false",
        }
        self._configure(node, zookeeper)
        with self._log(node).open("w") as log:
            command = ["org.apache.zookeeper.server.ZooKeeperServerMain", self._config(node)]
            self._processes[node] = self._java(command, log)
        settings = {k: v for k, v in self._settings(0).items() if not k.startswith(_KRAFT_SETTINGS)}
        settings |= {
            "broker.id": 0,
            "listeners": f"PLAINTEXT://{self.brokers}",
            "advertised.listeners": f"PLAINTEXT://{self.brokers}",
            "zookeeper.connect": f"127.0.0.1:{port}",
            "zookeeper.connection.timeout.ms": 120_000,
        }
        self._configure(0, settings)
