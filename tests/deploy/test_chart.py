import json
import os
import tomllib
from collections import defaultdict

import pytest
from pydantic.alias_generators import to_snake

from armstream.connect.login import client_options
from armstream.runtime.settings import WorkerSettings
from armstream.server.settings import ServerSettings
from armstream_schemas import load_experiments, load_sources
from deploy.dashboards import files
from testkit.jars import ROOT
from tests.deploy.chart import (
    FULLEST,
    MANAGED,
    launch,
    of_kind,
    pod_of,
    render,
    run_setup,
    templates,
)
from tests.deploy.programs import CHART, documents, run

NEEDS = ("helm", "timeout")
ONE = {"experiments": {"e": {"arms": ["a", "b"]}}}


@pytest.fixture(scope="module")
def fullest():
    return render(FULLEST)


def test_the_chart_passes_lint():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, f"--values={FULLEST}")


def test_the_default_image_is_this_version():
    (worker,) = pod_of(render(), "worker")["containers"]
    for project in ("pyproject.toml", "client/pyproject.toml"):
        version = tomllib.loads((ROOT / project).read_text())["project"]["version"]
        assert worker["image"] == f"armstream:{version}"


def test_the_values_in_the_docs_render():
    page = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    manifests = render(values=page.split("```yaml")[1].split("```")[0])
    assert of_kind(manifests, "PodMonitor")


def test_the_fullest_values_use_every_option():
    schema = json.loads((CHART / "values.schema.json").read_text())
    definitions = schema["definitions"]

    def unused(schema, values, path):
        if name := schema.get("$ref"):
            schema = definitions[name.rpartition("/")[2]]
        for key, part in schema.get("properties", {}).items():
            if key not in values:
                yield path + key
            else:
                yield from unused(part, values[key], f"{path}{key}.")

    one, other = (set(unused(schema, documents(it)[0], "")) for it in (FULLEST, MANAGED))
    # Where one file lacks a whole section, the other must have each of its keys.
    left = {max(a, b) for a in one for b in other if f"{max(a, b)}.".startswith(f"{min(a, b)}.")}
    repeats = ("probes.", "setup.credentials.s", "server.credentials.s")
    assert {path for path in left if not path.startswith(repeats)} == {"global"}


def test_tokens_the_registry_and_sources_reach_the_pods_that_need_them(tmp_path):
    manifests = render(MANAGED)
    secrets = defaultdict(lambda: {key: f"its {key}" for key in keys})
    keys = ["id", "secret", "username", "password", "ca.crt", "tls.crt", "tls.key", "tls.password"]
    worker, job = pod_of(manifests, "worker"), pod_of(manifests, "setup")
    _, env = launch(manifests, worker, *worker["containers"], secrets, tmp_path / "worker")
    settings = WorkerSettings(**{key[len("ARMSTREAM_") :].lower(): env[key] for key in env})
    assert client_options(settings)["sasl_oauth_token_provider"].extensions["identityPoolId"]
    assert settings.sasl_oauth_client_secret_file.read_text() == "its secret"
    assert settings.schema_registry_username == "its username"
    assert settings.schema_registry_key_password_file.read_text() == "its tls.password"

    command, env = launch(manifests, job, *job["containers"], secrets, tmp_path / "job")
    (file,) = (word for word in command if word.endswith("experiments.yaml"))
    assert [key for key in env if "REGISTRY" in key] == []
    assert load_experiments(file)["stories"].any_arms
    assert load_sources(file)["orders"].where == "status == 'paid'"
    outside = of_kind(manifests, "NetworkPolicy")[0]["spec"]["egress"][-1]
    assert ([it["port"] for it in outside["ports"]], len(outside["to"])) == ([443, 8081], 1)


def test_every_variable_is_an_option_of_the_worker(fullest):
    (worker,) = pod_of(fullest, "worker")["containers"]
    env = {variable["name"]: variable.get("value") for variable in worker["env"]}
    assert env.keys() - {f"ARMSTREAM_{it.upper()}" for it in WorkerSettings.model_fields} == {"TZ"}
    assert (env["ARMSTREAM_MAX_PENDING"], env["ARMSTREAM_COMMIT_INTERVAL_MS"]) == ("3000000", "0")


def test_the_schema_allows_for_each_option_what_the_worker_does():
    ours = json.loads((CHART / "values.schema.json").read_text())["properties"]["worker"]
    theirs = WorkerSettings.model_json_schema()["properties"]
    for option, schema in ours["properties"].items():
        for limit in ("minimum", "maximum", "enum"):
            assert schema.get(limit) == theirs[to_snake(option)].get(limit), option


def test_the_chart_holds_the_rules_but_those_that_are_turned_off(fullest):
    groups = [it for file in sorted(CHART.glob("rules/*")) for it in documents(file)[0]["groups"]]
    for group in groups:
        group["rules"] = [it for it in group["rules"] if it.get("alert") != "ArmstreamNoDecisions"]
    assert of_kind(fullest, "PrometheusRule")[0]["spec"]["groups"] == groups


def test_the_chart_holds_the_dashboards(fullest):
    maps = of_kind(fullest, "ConfigMap")
    found = [it for it in maps if it["metadata"]["labels"].get("grafana_dashboard") == "1"]
    assert {text for it in found for text in it["data"].values()} == set(files().values())


def test_scaling_follows_the_lag_of_both_inputs_up_to_the_slots():
    values = {"slots": 6, "kafka": {"topics": {"rewards": "clicks"}}}
    manifests = render(values=values | {"autoscaling": {"enabled": True}})
    spec = of_kind(manifests, "ScaledObject")[0]["spec"]
    assert spec["maxReplicaCount"] == 6
    assert [
        (it["metadata"]["consumerGroup"], it["metadata"]["topic"]) for it in spec["triggers"]
    ] == [
        ("armstream.worker", "armstream.contexts"),
        ("armstream.worker", "clicks"),
    ]
    assert "replicas" not in of_kind(manifests, "Deployment")[0]["spec"]


def test_the_network_policy_lets_out_dns_and_the_ports_of_the_brokers():
    values = {
        "kafka": {"brokers": "a:9094, b:9094,[::1]:9095,c"},
        "networkPolicy": {"enabled": True},
    }
    egress = of_kind(render(values=values), "NetworkPolicy")[0]["spec"]["egress"]
    assert [it["port"] for rule in egress for it in rule["ports"]] == [53, 53, 9094, 9095, 9092]


def _picked(manifests, labels):
    pods = templates(manifests).items()
    return [name for name, pod in pods if labels.items() <= pod["metadata"]["labels"].items()]


@pytest.mark.parametrize("kind", ["PodDisruptionBudget", "PodMonitor"])
def test_one_selector_picks_the_workers_and_one_the_servers(fullest, kind):
    selectors = [it["spec"]["selector"]["matchLabels"] for it in of_kind(fullest, kind)]
    assert [_picked(fullest, it) for it in selectors] == [["worker"], ["server"]]


def test_the_service_leads_to_the_servers_port(fullest):
    (service,) = (it["spec"] for it in of_kind(fullest, "Service"))
    (server,) = pod_of(fullest, "server")["containers"]
    assert _picked(fullest, service["selector"]) == ["server"]
    assert [it["targetPort"] for it in service["ports"]] == [it["name"] for it in server["ports"]]


def test_only_callers_and_scrapes_are_let_in_to_the_servers(fullest):
    (server,) = pod_of(fullest, "server")["containers"]
    rules = [rule for it in of_kind(fullest, "NetworkPolicy") for rule in it["spec"]["ingress"]]
    (rule,) = (it for it in rules if it["ports"][0]["port"] == server["ports"][0]["name"])
    wanted = documents(FULLEST)[0]["networkPolicy"]
    assert rule["from"] == wanted["serverFrom"] + wanted["metricsFrom"]


def test_every_variable_is_an_option_of_the_server_and_keys_come_from_secrets(fullest):
    (server,) = pod_of(fullest, "server")["containers"]
    env = {variable.pop("name"): variable for variable in server["env"]}
    assert env.keys() - {f"ARMSTREAM_{it.upper()}" for it in ServerSettings.model_fields} == {"TZ"}
    secret = {"name": "http-keys", "key": "read"}
    assert env["ARMSTREAM_READ_KEYS"] == {"valueFrom": {"secretKeyRef": secret}}


def _run_setup_with(script, values, folder):
    """Run the Job with a shell script in the place of `armstream`."""
    program = folder / "armstream"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return run_setup(render(values=values), folder, PATH=f"{folder}:{os.environ['PATH']}")


def test_the_job_does_only_what_is_asked(tmp_path):
    values = {"setup": {"createTopics": False}}
    assert not of_kind(render(values=values), "Job")
    assert _run_setup_with('echo "$1"', values | ONE, tmp_path).stdout == "apply\n"
    assert _run_setup_with('echo "$@"', {}, tmp_path).stdout == "topics\n"


def test_each_name_to_relearn_or_reset_reaches_apply_as_it_was_written(tmp_path):
    names = ["plain", """the "untidy" one's; $HOME, $$ and *"""]
    values = {
        "experiments": {name: {"arms": ["a", "b"]} for name in [*names, "old"]},
        "setup": {"relearn": names, "reset": ["old"]},
    }
    job = _run_setup_with(r'printf "%s\n" "$@"', values, tmp_path)
    topics, apply, _file, *options, author, message = job.stdout.splitlines()
    assert (topics, apply) == ("topics", "apply")
    assert options == [*(f"--relearn={name}" for name in names), "--reset=old"]
    assert author == "--author=Job shop-armstream-setup"
    assert message == "--message=Helm release shop/shop, revision 1"


def test_the_job_ends_at_a_step_that_fails_and_its_one_log_has_the_cause(tmp_path):
    job = _run_setup_with('echo "$1 was refused" >&2; exit 1', ONE, tmp_path)
    assert (job.returncode, job.stdout) == (1, "topics was refused\n")


def test_at_its_deadline_the_job_says_why_it_ends_before_kubernetes_deletes_its_pod(tmp_path):
    values = {"setup": {"deadlineSeconds": 2}}
    job = _run_setup_with("exec sleep 900", values, tmp_path)
    assert "more than 2 s, raise setup.deadlineSeconds" in job.stdout
    (spec,) = (document["spec"] for document in of_kind(render(values=values), "Job"))
    (no_retry,) = spec["podFailurePolicy"]["rules"]
    assert no_retry["onExitCodes"]["values"] == [job.returncode]
    assert spec["activeDeadlineSeconds"] > 60


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("replicas: -1", "replicas"),
        ("replicas: 13", "only 12 workers can be busy"),
        ("replicaCount: 3", "replicaCount"),
        ("kafka: {securityProtocol: TLS}", "securityProtocol"),
        ("kafka: {credentials: {saslPassword: hunter2}}", "saslPassword"),
        ("autoscaling: {enabled: true, maxReplicas: 13}", "only 12 workers can be busy"),
        ("autoscaling: {enabled: true, minReplicas: 13}", "above the most workers"),
        ("prometheusRule: {enabled: true, disabledAlerts: [Lag]}", "no alert called Lag"),
        ("kafka: {saslMechanism: OAUTHBEARER}", "kafka.oauth.tokenUrl need each other"),
        ("schemaRegistry: {url: 'https://me:hunter2@registry'}", "url"),
        ("{kafka: {saslMechanism: AWS_MSK_IAM}, autoscaling: {enabled: true}}", "login of its own"),
        ("server: {enabled: true}", "needs server.keys"),
        ("server: {enabled: true, keys: {api: hunter2}}", "api"),
        ("setup: {reset: [ofer]}", "ofer is not one of the experiments"),
        ("setup: {relearn: [ofer]}", "setup.relearn: ofer is not one of the experiments"),
        # Helm would turn these into true, false and 14.9.
        ("experiments: {e: {arms: [yes, no]}}", "arms"),
        ("experiments: {e: {arms: [9.99, 14.90]}}", "arms"),
        ("experiments: {e: {arms: [a], features: {y: {min: 0, max: 1}}}}", "true"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, cause):
    assert cause in render(values=values, fails=True)
