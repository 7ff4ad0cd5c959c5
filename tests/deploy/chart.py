"""Render the chart, and stand in for the kubelet that would start its containers."""

import json
import subprocess
from pathlib import Path

from tests.deploy.programs import CHART, bare_environment, documents, run

FULLEST = Path(__file__).with_name("fullest.yaml")
MANAGED = Path(__file__).with_name("managed.yaml")
ALERTS = {rule["alert"] for rule in documents(CHART / "rules/alerts.yaml")[0]["groups"][0]["rules"]}


def render(*files, values=None, fails=False):
    """The manifests as text. `values` is a mapping or YAML, and overrides the files."""
    options = [f"--values={file}" for file in (*files, "-")]
    text = values if isinstance(values, str) else json.dumps(values or {})
    return run("helm", "template", "shop", CHART, "-n", "shop", *options, input=text, fails=fails)


def of_kind(manifests, kind):
    return [document for document in documents(manifests) if document["kind"] == kind]


def templates(manifests):
    """The pod templates by component: worker, server and setup."""
    owners = of_kind(manifests, "Deployment") + of_kind(manifests, "Job")
    found = [owner["spec"]["template"] for owner in owners]
    return {it["metadata"]["labels"]["app.kubernetes.io/component"]: it for it in found}


def pod_of(manifests, component):
    return templates(manifests)[component]["spec"]


def launch(manifests, pod, container, secrets, root):
    """A container's command and environment, with its volumes written below `root`.

    `secrets` maps the name of each Secret to its data.
    """
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        folder = root / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in _files(volumes[mount["name"]], manifests, secrets).items():
            (folder / name).write_text(text, encoding="utf-8")

    def rooted(text):
        return f"{root}{text}" if text.startswith("/") else text

    def value(variable):
        if "value" in variable:
            return rooted(variable["value"])
        secret = variable["valueFrom"]["secretKeyRef"]
        return secrets[secret["name"]][secret["key"]]

    words = container["command"] + container["args"]
    command = [rooted(word).replace("$$", "$") for word in words]
    return command, {variable["name"]: value(variable) for variable in container["env"]}


def run_setup(manifests, root, secrets=None, **variables):
    """Run the Job's only container to its end. The result's `stdout` is the pod's whole log."""
    pod = pod_of(manifests, "setup")
    (container,) = pod.get("initContainers", []) + pod["containers"]
    command, env = launch(manifests, pod, container, secrets, root)
    log = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, env=bare_environment(env | variables), timeout=600, **log)


def _files(volume, manifests, secrets):
    if "configMap" in volume:
        maps = {it["metadata"]["name"]: it["data"] for it in of_kind(manifests, "ConfigMap")}
        return maps[volume["configMap"]["name"]]
    sources = [source["secret"] for source in volume.get("projected", {}).get("sources", [])]
    return {it["path"]: secrets[of["name"]][it["key"]] for of in sources for it in of["items"]}
