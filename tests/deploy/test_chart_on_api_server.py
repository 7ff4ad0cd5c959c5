"""One test with several checks, so that the server starts once however pytest spreads its tests."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from testkit.waiting import wait_for
from tests.deploy.api_server import api_server, as_list, job_controller
from tests.deploy.chart import FULLEST, of_kind, render
from tests.deploy.programs import CHART, documents, run

NEEDS = ("etcd", "helm", "kube-apiserver", "kubectl", "openssl")
STRICT = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")


def test_a_real_api_server_accepts_the_default_and_the_fullest_form(tmp_path):
    with api_server(tmp_path) as client:
        the_chart_is_valid_under_the_restricted_level(client, files=[], objects=3, pods=2)
        the_chart_is_valid_under_the_restricted_level(client, files=[FULLEST], objects=16, pods=3)
        the_server_refuses_a_pod_that_runs_as_root(client)
        the_server_refuses_a_misspelt_field_of_a_custom_resource(client)
        a_release_upgrades_from_the_default_to_the_fullest_form(client)
        workers_are_replaced_together_only_when_their_release_may_change(client, tmp_path)
        a_job_that_passed_its_deadline_keeps_its_pod_until_the_uninstall_deletes_it(client)


def the_chart_is_valid_under_the_restricted_level(client, files, objects, pods):
    manifests = render(*files)
    accepted = run("kubectl", *STRICT, input=manifests, env=client)
    assert len(accepted.splitlines()) == len(documents(manifests)) == objects
    assert run("kubectl", *STRICT, input=_pods(manifests), env=client).count("pod/") == pods


def the_server_refuses_a_pod_that_runs_as_root(client):
    manifests = render(values={"podSecurityContext": {"runAsUser": 0}})
    refusal = run("kubectl", *STRICT, input=_pods(manifests), env=client, fails=True)
    assert 'violates PodSecurity "restricted' in refusal


def the_server_refuses_a_misspelt_field_of_a_custom_resource(client):
    manifests = render(FULLEST).replace("maxReplicaCount", "maxReplicas")
    refusal = run("kubectl", *STRICT, input=manifests, env=client, fails=True)
    assert 'unknown field "spec.maxReplicas"' in refusal


def a_release_upgrades_from_the_default_to_the_fullest_form(client):
    # With no node, a hook's Job would never end.
    name = "a-release-whose-name-is-as-long-as-helm-allows-it-to1"
    run("helm", "install", name, CHART, "--no-hooks", env=client)
    run("helm", "upgrade", name, CHART, "--no-hooks", f"--values={FULLEST}", env=client)
    live = json.loads(run("kubectl", "get", "deployment,scaledobject", "-o=json", env=client))
    deployment, _server, scaler = live["items"]
    assert scaler["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert deployment["metadata"]["generation"] == 2


def workers_are_replaced_together_only_when_their_release_may_change(client, folder):
    def strategy_after(chart, *values):
        settings = [f"--set={value}" for value in values]
        run("helm", "upgrade", "--install", "shop", chart, "--no-hooks", *settings, env=client)
        live = run("kubectl", "get", "deployment/shop-armstream", "-o=json", env=client)
        return json.loads(live)["spec"]["strategy"]["type"]

    older = shutil.copytree(CHART, folder / "older")
    description = older / "Chart.yaml"
    description.write_text(re.sub("appVersion: .*", "appVersion: old", description.read_text()))
    strategy_after(older, "image.tag=latest")
    assert strategy_after(older, "image.tag=latest", "worker.logLevel=error") == "RollingUpdate"
    assert strategy_after(CHART, "image.tag=latest") == "Recreate"
    assert strategy_after(CHART, "image.tag=latest", "worker.logLevel=error") == "RollingUpdate"
    assert strategy_after(CHART, "image.tag=other") == "Recreate"


def a_job_that_passed_its_deadline_keeps_its_pod_until_the_uninstall_deletes_it(client):
    def names(kinds):
        selector = "--selector=app.kubernetes.io/instance=late"
        return run("kubectl", "get", kinds, selector, "-o=name", env=client).split()

    install = ("helm", "install", "late", CHART, "--set=experiments.e.arms={a,b}")
    with job_controller(client), ThreadPoolExecutor() as pool:
        refusal = pool.submit(run, *install, env=client, fails=True)
        (pod,) = wait_for(lambda: names("pods"), "the Job's pod", every=0.5)
        # There is no node, so this reports what its kubelet would.
        container = {"name": "setup", "state": {"terminated": {"exitCode": 124}}}
        ended = json.dumps({"status": {"phase": "Failed", "containerStatuses": [container]}})
        run("kubectl", "patch", pod, "--subresource=status", f"--patch={ended}", env=client)
        assert "late-armstream-setup" in refusal.result()
        assert names("jobs,pods") == ["job.batch/late-armstream-setup", pod]

        run("helm", "uninstall", "late", env=client)
        assert names("jobs,configmaps") == []


def _pods(manifests):
    """The level is enforced on pods, and only warned of on what makes them."""
    owners = of_kind(manifests, "Deployment") + of_kind(manifests, "Job")
    pods = [owner["spec"]["template"] for owner in owners]
    for pod, owner in zip(pods, owners, strict=True):
        pod["metadata"]["name"] = owner["metadata"]["name"]
    return as_list([{"apiVersion": "v1", "kind": "Pod", **pod} for pod in pods])
