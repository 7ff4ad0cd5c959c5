import json

import pytest

from armstream.runtime.settings import WorkerSettings
from armstream.server.settings import ServerSettings
from deploy.dashboards import FOLDER
from testkit.jars import ROOT
from tests.deploy import compose
from tests.deploy.programs import documents, run

NEEDS = ("docker-compose", "promtool")


@pytest.fixture(scope="module")
def services():
    return compose.services()


def test_everything_that_is_mounted_or_built_exists(services):
    paths = [*compose.mounts(services["prometheus"]).values()]
    paths += compose.mounts(services["grafana"]).values()
    build = services["worker-1"]["build"]
    assert build["context"] == str(ROOT)
    assert [path for path in [*paths, ROOT / build["dockerfile"]] if not path.exists()] == []


def test_ports_open_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_prometheus_scrapes_every_worker_and_finds_the_rules(services, tmp_path):
    config = compose.prometheus_config(services["prometheus"])
    port = WorkerSettings.model_fields["http_port"].default
    workers = [f"{name}:{port}" for name, it in services.items() if it.get("command") == ["worker"]]
    assert config["scrape_configs"][0]["static_configs"] == [{"targets": workers}]
    (tmp_path / "config").write_text(json.dumps(config))
    assert "2 rule files found" in run("promtool", "check", "config", tmp_path / "config")


def test_the_servers_own_port_is_published_and_scraped(services):
    port = ServerSettings.model_fields["http_port"].default
    (scraped,) = compose.prometheus_config(services["prometheus"])["scrape_configs"][1:]
    assert scraped["static_configs"][0]["targets"] == [f"server:{port}"]
    assert [it["target"] for it in services["server"]["ports"]] == [port]


def test_grafana_is_pointed_at_prometheus_and_at_the_dashboards(services):
    mounted = compose.mounts(services["grafana"])
    (sources,) = documents(mounted["/etc/grafana/provisioning/datasources/armstream.yaml"])
    (boards,) = documents(mounted["/etc/grafana/provisioning/dashboards/armstream.yaml"])
    port = services["prometheus"]["ports"][0]["target"]
    assert sources["datasources"][0]["url"] == f"http://prometheus:{port}"
    inside = boards["providers"][0]["options"]["path"]
    assert mounted[inside] == FOLDER
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home in [f"{inside}/{file.name}" for file in FOLDER.iterdir()]
