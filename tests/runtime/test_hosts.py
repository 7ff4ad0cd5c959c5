import pytest

from armstream.runtime.observe.health import Health
from armstream.runtime.observe.hosts import AllowedHosts
from armstream.runtime.observe.http import serve
from testkit.kafka import free_port
from testkit.server import call

HOSTS = AllowedHosts("own.example", "Bandit.example:443, *.shop.example")


@pytest.mark.parametrize(
    "host",
    [
        *("", "localhost:8080", "LOCALHOST.", "10.1.2.3:9464", "[fd00::1]:8080", "server:8080"),
        *("server.shop.svc", "server.shop.svc.cluster.local.:8080", "host.docker.internal"),
        *("own.example:8080", "bandit.example", "eu.shop.example"),
    ],
)
def test_addresses_private_names_and_listed_names_are_allowed(host):
    assert HOSTS.refusal(host) is None
    assert HOSTS.refusal(host, f"http://{host}") is None


@pytest.mark.parametrize(
    "host",
    [
        *("evil.example", "evil.example.:80", "localhost.evil.example", "127.0.0.1.evil.example"),
        *("a.svc.evil.example", "bandit.example.evil.example", "evilshop.example", "evil.nonlocal"),
    ],
)
def test_any_other_name_is_refused(host):
    assert "--allowed-hosts" in HOSTS.refusal(host)


@pytest.mark.parametrize("origin", ["null", "http://localhost:3000", "http://10.1.2.3", "file://"])
def test_a_page_elsewhere_is_refused_even_on_a_private_name(origin):
    assert origin in HOSTS.refusal("localhost:8080", origin)


def test_a_workers_metrics_need_an_allowed_host_and_its_probes_do_not():
    port = free_port()
    with serve("127.0.0.1", port, lambda: "totals", Health({}, 600), HOSTS):
        assert call(port, "/metrics", headers={"Host": "worker-1:9464"}).text == "totals\n"
        assert call(port, "/metrics", headers={"Host": "evil.example"}).status_code == 403
        assert call(port, "/healthz", headers={"Host": "evil.example"}).status_code == 200
