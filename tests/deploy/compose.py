"""The compose file's services as plain processes, with every address moved to 127.0.0.1."""

import json
import re
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from armstream_schemas import Connection
from testkit.kafka import Cluster, free_port
from testkit.server import Server
from testkit.workers import Worker
from tests.deploy.programs import DEPLOY, documents, run, running
from tests.deploy.prometheus import Prometheus


def services():
    """As Compose itself reads them."""
    text = run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format=json")
    return json.loads(text)["services"]


def mounts(service):
    """For each path in the container, the file or folder that is mounted there."""
    return {volume["target"]: Path(volume["source"]) for volume in service["volumes"]}


def prometheus_config(service):
    """Its configuration, with the paths of the rules as they are outside the container."""
    mounted = mounts(service)
    (config,) = documents(mounted["/etc/prometheus/prometheus.yml"])
    inside = [Path("/etc/prometheus", pattern) for pattern in config["rule_files"]]
    return config | {"rule_files": [str(mounted[str(it.parent)] / it.name) for it in inside]}


@contextmanager
def stack(folder):
    """Everything but Grafana."""
    service, ports = services(), {}

    def local(text):
        return re.sub(
            r"[\w.-]+:(\d{4,5})\b",
            lambda found: f"127.0.0.1:{ports.setdefault(found[1], free_port())}",
            text,
        )

    def connection_of(name):
        return Connection(brokers=local(service[name]["environment"]["ARMSTREAM_BROKERS"]))

    def command_of(name):
        variables = {key: local(it) for key, it in service[name]["environment"].items()}
        return ["armstream", *service[name]["command"]], variables

    properties = {
        key.removeprefix("KAFKA_").lower().replace("_", "."): local(value)
        for key, value in service["kafka"]["environment"].items()
    }
    with ExitStack() as started:
        started.enter_context(Cluster(properties=properties))
        command, env = command_of("topics")
        run(*command, env=env)

        config, workers = prometheus_config(service["prometheus"]), []
        (targets,) = config["scrape_configs"][0]["static_configs"]
        for name, _ in (target.split(":") for target in targets["targets"]):
            assert service[name]["command"][0] == "worker"
            workers.append(Worker(connection_of(name), *service[name]["command"][1:]))
            started.push(workers[-1])
        targets["targets"] = [f"127.0.0.1:{worker.port}" for worker in workers]
        for worker in workers:
            worker.ready(slots=2)

        (targets,) = config["scrape_configs"][1]["static_configs"]
        assert service["server"]["command"][0] == "serve"
        server = Server(connection_of("server"), *service["server"]["command"][1:])
        started.enter_context(server)
        targets["targets"] = [f"127.0.0.1:{server.port}"]

        prometheus = started.enter_context(Prometheus(config, folder).running())
        command, env = command_of("traffic")
        traffic = started.enter_context(running(*command, env=env))
        yield SimpleNamespace(
            connection=connection_of("traffic"),
            workers=workers,
            server=server,
            prometheus=prometheus,
            traffic=traffic,
        )
