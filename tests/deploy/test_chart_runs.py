"""The commands and environments that the chart renders, on a real broker."""

import json
from contextlib import contextmanager

import pytest

from armstream_schemas import Connection
from testkit import topics
from testkit.kafka import free_port
from testkit.secure import SecureCluster, password_of
from testkit.server import call
from tests.deploy.chart import FULLEST, launch, pod_of, render, run_setup
from tests.deploy.programs import answers, documents, running

NEEDS = ("helm", "openssl", "timeout")
pytestmark = pytest.mark.kafka


@pytest.fixture
def broker(tmp_path_factory):
    with SecureCluster(tmp_path_factory.mktemp("secrets")) as broker:
        # Only the Job's user may create topics, and only the workers' may join a group.
        broker.allow("operator", "all", "topic", "shop", "prefixed")
        for operation in ("read", "write", "describe_configs"):
            broker.allow("worker", operation, "topic", "shop", "prefixed")
        for kind in ("group", "transactional_id"):
            broker.allow("worker", "all", kind, "shop", "prefixed")
        yield broker


def _secrets(folder):
    files = {
        "password": "worker.password",
        "user.crt": "worker.pem",
        "user.key": "worker.key",
        "user.password": "key.password",
    }
    user = {key: (folder / name).read_text(encoding="utf-8") for key, name in files.items()}
    return {
        "kafka-user": {"username": "worker", **user},
        "kafka-operator": {"username": "operator", "password": password_of("operator")},
        "http-keys": {"api": "for-the-shop\n", "read": "for-the-analyst"},
        "kafka-ca": {"ca.crt": (folder / "ca.pem").read_text()},
    }


def _install(files, values, secrets, folder):
    """Run the Job, and return the manifests."""
    ports = {"http": {"host": "127.0.0.1", "port": free_port()}, "server": {"port": free_port()}}
    manifests = render(*files, values=values | ports)
    job = run_setup(manifests, folder / "setup", secrets)
    assert job.returncode == 0, job.stdout
    return manifests


@contextmanager
def _started(manifests, component, secrets, folder):
    """The pod's process and port, once it passes its probes."""
    pod = pod_of(manifests, component)
    (container,) = pod["containers"]
    ((name, port),) = ((it["name"], it["containerPort"]) for it in container["ports"])
    probes = [container[f"{it}Probe"]["httpGet"] for it in ("startup", "liveness", "readiness")]
    assert {probe["port"] for probe in probes} == {name}
    command, env = launch(manifests, pod, container, secrets, folder / component)

    def passes():
        return all(answers(port, probe["path"]) for probe in probes)

    with running(*command, env=env, ready=passes) as process:
        yield process, port


def test_the_default_form_starts_a_worker_that_passes_its_probes_and_stops(cluster, tmp_path):
    kafka = {"brokers": cluster.brokers, "prefix": "chart"}
    manifests = _install([], {"kafka": kafka}, {}, tmp_path)
    with _started(manifests, "worker", {}, tmp_path) as (worker, _):
        worker.terminate()
        assert worker.wait(120) == 0
    assert len(topics.partitions(Connection(**kafka), "chart.slots")) == 12


def test_the_fullest_form_logs_in_applies_its_experiments_and_decides(broker, tmp_path):
    values = {"kafka": {"brokers": broker.address("SASL")}}
    outside = Connection(brokers=broker.brokers)
    secrets = _secrets(broker.secrets)
    wrong = secrets | {"kafka-operator": {"username": "operator", "password": "hunter2"}}
    refused = run_setup(render(FULLEST, values=values), tmp_path / "refused", wrong)
    (error,) = refused.stdout.splitlines()
    assert (refused.returncode, "password" in error, "hunter2" in error) == (1, True, False)

    manifests = _install([FULLEST], values, secrets, tmp_path)
    with (
        _started(manifests, "worker", secrets, tmp_path),
        _started(manifests, "server", secrets, tmp_path) as (_, port),
    ):
        contexts = [{"id": number, "experiment": "headline"} for number in range(200)]
        topics.send(outside, "shop-views", contexts)
        decisions = topics.read(outside, "shop-picks", at_least=200)
        context = {"id": "over-http", "experiment": "headline"}
        assert call(port, "/v1/decide", context).status_code == 401
        served = call(port, "/v1/decide", context, key="for-the-shop").json()
        (logged,) = topics.read(outside, "shop-picks", at_least=1, id="over-http")
        assert logged["arm"] == served["arm"]

    written = documents(FULLEST)[0]["experiments"]["headline"]
    assert {decision["arm"] for decision in decisions} == set(written["arms"])
    records = topics.records(outside, "shop.experiments")
    # The other keys are of histories, and of the tickets with which writers take turns.
    definitions = (record for record in records if not record.key.startswith(b"\xff"))
    stored = {record.key: json.loads(record.value) for record in definitions}
    assert written["reward"].items() <= stored[b"headline"]["reward"].items()
    assert "y" in stored[b"offer"]["features"]
