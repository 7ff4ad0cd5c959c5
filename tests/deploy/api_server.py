"""A real Kubernetes API server on 127.0.0.1. It has no nodes, so no pod runs."""

import json
import secrets
import shutil
from contextlib import contextmanager
from pathlib import Path

from testkit.kafka import free_port
from testkit.waiting import wait_for
from tests.deploy.custom_resources import definitions
from tests.deploy.programs import run, running


@contextmanager
def api_server(folder):
    """Yields the environment in which kubectl and helm reach it."""
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},tester,tester,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "key", "2048")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
    context = {"cluster": "test", "user": "test", "namespace": "shop"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    env = {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}
    etcd = f"""etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
        --initial-cluster=default={peer}"""
    api = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=.
        --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer=test --service-account-key-file=key
        --service-account-signing-key-file=key"""

    def ready():
        # Without its certificate, kubectl would fall back on a default address.
        return (folder / "apiserver.key").exists() and _succeeds("get", "--raw=/readyz", env=env)

    with running(*etcd.split(), cwd=folder), running(*api.split(), ready=ready, cwd=folder):
        _prepare(env)
        yield env


def job_controller(env):
    """Makes the pods of Jobs and notes their end, for the length of a `with` block."""
    server = Path(shutil.which("kube-apiserver")).resolve()
    options = ["--controllers=job", "--leader-elect=false", "--secure-port=0"]
    program = server.with_name("kube-controller-manager")
    return running(program, f"--kubeconfig={env['KUBECONFIG']}", *options)


def _succeeds(*arguments, **options):
    try:
        run("kubectl", *arguments, **options)
    except AssertionError:
        return False
    return True


def _prepare(env):
    level = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    items = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": level}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
        *definitions(),
    ]
    run("kubectl", "create", "-f", "-", input=as_list(items), env=env)
    kinds = ",".join(definition["metadata"]["name"] for definition in definitions())
    wait_for(lambda: _succeeds("get", kinds, env=env), "the custom resources to be served")


def as_list(items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
