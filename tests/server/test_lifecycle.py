import http.client
import json
from contextlib import closing

import pytest

from armstream.admin.experiments import apply_experiments
from armstream.server.metrics import METRICS
from armstream.server.settings import ServerSettings
from armstream_schemas import Connection
from testkit import topics
from testkit.jars import ROOT
from testkit.kafka import Cluster, free_port
from testkit.server import Server
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import run_command

EXPERIMENTS = {"e": {"arms": ["a", "b"]}}


def _nowhere():
    return Connection(brokers=f"127.0.0.1:{free_port()}")


def test_with_no_keys_it_refuses_to_listen_beyond_loopback():
    ended = run_command(_nowhere(), "serve", "--http-host", "0.0.0.0")
    assert ended.returncode == 1
    assert "ARMSTREAM_API_KEYS" in ended.stderr
    assert "--no-auth" in ended.stderr


@pytest.mark.parametrize(("flags", "variables"), [(["--no-auth"], {}), ([], {"no_auth": True})])
def test_no_auth_gets_past_that_check_as_a_flag_or_a_variable(flags, variables):
    """With no broker, it ends before it listens."""
    ended = run_command(_nowhere(), "serve", *flags, http_host="0.0.0.0", **variables)
    assert ended.stderr.startswith("error: cannot reach Kafka")


@pytest.mark.parametrize(
    "settings", [{"http_host": "::"}, {"http_host": ""}, {"http_host": "web-1"}, {"api_keys": " ,"}]
)
def test_settings_that_would_leave_it_open_by_mistake_are_refused(settings):
    with pytest.raises(ValueError, match="ARMSTREAM_API_KEYS"):
        ServerSettings(**settings)


@pytest.mark.parametrize(
    ("host", "access"),
    [("::1", {}), ("localhost", {}), ("::", {"no_auth": True}), ("::", {"read_keys": "k"})],
)
def test_loopback_a_key_or_the_flag_is_enough(host, access):
    assert ServerSettings(http_host=host, **access).http_host == host


def test_the_docs_list_every_metric():
    rows = [f"| `{m.name}` | {m.kind} | {', '.join(m.labels)} | {m.meaning} |" for m in METRICS]
    lines = (ROOT / "docs" / "http.md").read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if line.startswith("| `armstream_")] == rows


@pytest.mark.kafka
def test_sigterm_lets_a_request_end_and_sends_every_decision(connection):
    apply_experiments(connection, EXPERIMENTS)
    body = json.dumps({"experiment": "e"}).encode()
    with (
        Server(connection) as server,
        closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)) as slow,
    ):
        slow.request("POST", "/v1/decide", body[:5], {"Content-Length": len(body)})
        served = [server.call("/v1/decide", body).json() for _ in range(20)]
        server.process.terminate()
        wait_for(lambda: not _listens(server), "the server to stop listening")
        slow.send(body[5:])
        served.append(json.load(slow.getresponse()))
        assert server.process.wait(PATIENCE) == 0
    logged = topics.read(connection, connection.topics.contexts)
    assert {it["id"]: it["decision"]["arm"] for it in logged} == {
        it["id"]: it["arm"] for it in served
    }


@pytest.mark.kafka
def test_with_no_keys_a_web_page_can_neither_post_nor_read(connection):
    apply_experiments(connection, EXPERIMENTS)
    with Server(connection, allowed_hosts="bandit.example") as server:

        def post(path, **headers):
            body = {"experiment": "e", "id": "1", "reward": 1, "context": {"id": "1"}}
            return server.call(path, body, headers={"Content-Type": "text/plain", **headers})

        for path in ("/v1/decide", "/v1/rewards", "/ofrep/v1/evaluate/flags/e"):
            for origin in ("https://evil.example", "null", "http://127.0.0.1:1"):
                assert post(path, Origin=origin).status_code == 403
            assert post(path, Host="evil.example", Origin="http://evil.example").status_code == 403
        assert topics.read(connection, connection.topics.rewards) == []
        for path in ("/", "/console/experiment?name=e", "/v1/experiments", "/metrics"):
            refused = server.call(path, headers={"Host": "evil.example:8080"})
            assert (refused.status_code, "--allowed-hosts" in refused.text) == (403, True)
            assert server.call(path, headers={"Host": "bandit.example"}).status_code == 200

        assert post("/v1/decide").status_code == 200
        assert post("/v1/decide", Host="server:8080").status_code == 200
        assert post("/v1/decide", Origin=server.url).status_code == 200
        assert post("/v1/decide", Origin="https://bandit.example").status_code == 200
        assert server.call("/readyz", headers={"Host": "balancer.example"}).status_code == 200


def _listens(server):
    try:
        server.call("/healthz")
    except OSError:
        return False
    return True


@pytest.mark.kafka
def test_it_decides_with_no_broker_and_while_it_drains_but_promises_no_more():
    with Cluster() as cluster:
        connection = cluster.connection()
        apply_experiments(connection, EXPERIMENTS)
        with Server(connection, timeout_ms=100, drain_seconds=300) as server:
            cluster.kill()
            for path, body in [
                ("/v1/rewards", {"id": 1, "experiment": "e", "reward": 1}),
                ("/ofrep/v1/evaluate/flags/e", {"context": {"targetingKey": "u"}}),
                ("/v1/experiments", None),
            ]:
                response = server.call(path, body)
                assert (response.status_code, response.json()["reason"]) == (503, "unavailable")
            assert server.call("/readyz").status_code == 200
            server.process.terminate()
            wait_for(lambda: server.call("/readyz").status_code == 503, "/readyz to fail")
            assert server.call("/v1/decide", {"experiment": "e"}).json()["arm"] in "ab"
