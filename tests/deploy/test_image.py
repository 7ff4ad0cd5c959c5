"""The Dockerfile's steps without Docker: its files, its install, and its entry point and user."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template

import pip
import pytest

from testkit import topics
from testkit.jars import ROOT
from testkit.kafka import free_port
from tests.deploy.programs import DEPLOY, answers, run, running

_TEXT = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
STEPS = [line.split(" ", 1) for line in _TEXT.splitlines() if line and not line.startswith("#")]
LAST = dict(STEPS)
COPIES = [rest.split() for step, rest in STEPS if step == "COPY" and "--from" not in rest]
VENV = "/opt/armstream"
UID, GID = map(int, LAST["USER"].split(":"))
NOBODY = 65534
AS_ROOT = os.geteuid() == 0
# Root's own Python may lie where no other user can read it.
PYTHON = "/usr/bin/python3" if AS_ROOT else sys.executable
NEEDS = (PYTHON,)


def test_the_user_is_not_root():
    assert 0 not in (UID, GID)


def test_the_build_context_holds_what_is_copied_and_no_more():
    rules = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    assert rules[0] == "*"
    kept = {rule[1:] for rule in rules if rule.startswith("!")}
    assert kept == {source for *sources, _ in COPIES for source in sources}


def _as_user(uid, gid):
    """Options for subprocess. A user who is not root stays who they are."""
    return {"user": uid, "group": gid, "extra_groups": []} if AS_ROOT else {}


@pytest.fixture
def image():
    """The folder that stands for the image's root. The image's user may read it, but not write."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        build, base = root / "build", root / "base"
        build.mkdir()
        for *sources, target in COPIES:
            for source in sources:
                if (ROOT / source).is_dir():
                    shutil.copytree(ROOT / source, build / target)
                else:
                    shutil.copy(ROOT / source, build / target)
        # What the base image gives: a Python, and pip.
        shutil.copytree(Path(pip.__file__).parent, base / "pip")
        env = os.environ | {"HOME": name, "PYTHONPATH": str(base)}
        root.chmod(0o755)
        if AS_ROOT:
            run("chown", "-R", f"{NOBODY}:{NOBODY}", root)
        for command in (rest for step, rest in STEPS if step == "RUN"):
            program, *words = shlex.split(command.replace(VENV, f"{root}{VENV}"))
            assert program == "python"
            options = {"cwd": build, "env": env, "umask": 0o022, **_as_user(NOBODY, NOBODY)}
            subprocess.run([PYTHON, *words], check=True, timeout=900, **options)
        shutil.rmtree(build)
        shutil.rmtree(base)
        yield root


@pytest.mark.kafka
def test_the_entry_point_is_a_worker_that_needs_neither_root_nor_a_disk(image, connection):
    port = free_port()
    env = dict(pair.split("=") for pair in LAST["ENV"].split())
    env["PATH"] = Template(env["PATH"]).substitute(PATH="/usr/bin").replace(VENV, f"{image}{VENV}")
    env |= {"ARMSTREAM_BROKERS": connection.brokers, "ARMSTREAM_PREFIX": connection.prefix}
    env |= {"ARMSTREAM_HTTP_HOST": "127.0.0.1", "ARMSTREAM_HTTP_PORT": str(port)}
    options = {"env": env, "cwd": "/", **_as_user(UID, GID)}
    entry, arguments = json.loads(LAST["ENTRYPOINT"]), json.loads(LAST["CMD"])

    file = image / "experiments.yaml"
    file.write_text("experiments: {e: {arms: [a, b]}}")
    file.chmod(0o644)
    run(*entry, "apply", file, **options)
    what_needs_a_package_that_is_left_out_says_what_to_do(entry, file, options)
    with running(*entry, *arguments, ready=lambda: answers(port, "/readyz"), **options) as worker:
        topics.send(connection, connection.topics.contexts, [{"id": 1, "experiment": "e"}])
        assert topics.read(connection, connection.topics.decisions, at_least=1)[0]["id"] == "1"
        worker.terminate()
        assert worker.wait(120) == 0


def what_needs_a_package_that_is_left_out_says_what_to_do(entry, file, options):
    log = file.with_name("log.parquet")
    log.write_bytes(b"PAR1")
    commands = {
        "a Parquet log needs pyarrow": ["evaluate", log],
        "--plot needs matplotlib": ["simulate", "--means=0.1,0.2", "--plot=regret.png"],
        "the demo needs": ["demo"],
    }
    for cause, arguments in commands.items():
        (error,) = run(*entry, *arguments, fails=True, **options).splitlines()
        assert error.startswith(f"error: {cause}")
        assert error.endswith("pip install /path/to/clone")
