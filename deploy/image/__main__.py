"""Build the image, and check that its worker decides a context and joins a reward.

The containers run as the image's own user, on a read-only file system. They reach a temporary
Kafka broker on this machine's loopback address, so this needs Linux, Java 17 and Maven.
"""

import argparse
import json
import shutil
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager

from armstream_producers import Client
from armstream_schemas import Connection
from testkit import topics
from testkit.jars import ROOT, missing_tools
from testkit.kafka import Cluster, free_port
from testkit.waiting import PATIENCE

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
IMAGE = f"armstream:{_PROJECT['version']}"
_IGNORE = ["--ignorefile", "deploy/Dockerfile.dockerignore"]
_BUILD = {
    "docker": ["docker", "build"],
    "podman": ["podman", "build", *_IGNORE],
    "buildah": ["buildah", "bud", "--layers", "--isolation=chroot", *_IGNORE],
}


def _output(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


@contextmanager
def _in_container(engine: str, variables: dict[str, str]) -> Iterator[list[str]]:
    """Yields the command that runs the image's entry point with Docker or Podman."""
    confined = ["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL"]
    settings = [f"--env={name}={value}" for name, value in variables.items()]
    yield [engine, "run", "--rm", "--network=host", *confined, *settings, IMAGE]


@contextmanager
def _in_bubblewrap(engine: str, variables: dict[str, str]) -> Iterator[list[str]]:
    """Yields the same command for a machine that can build containers but has no runtime."""
    config = json.loads(_output(engine, "inspect", "--type=image", IMAGE))["OCIv1"]["config"]
    user, group = config["User"].split(":")
    settings = [*config["Env"], *map("=".join, variables.items())]
    container = _output(engine, "from", "--pull-never", IMAGE)
    try:
        yield [
            *("bwrap", "--ro-bind", _output(engine, "mount", container), "/", "--chdir", "/"),
            *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--cap-drop", "ALL"),
            *("--unshare-user", "--uid", user, "--gid", group, "--unshare-pid"),
            *("--die-with-parent", "env", "-i", *settings, *config["Entrypoint"]),
        ]
    finally:
        _output(engine, "rm", container)


def _decide_and_reward(connection: Connection) -> None:
    with Client(connection) as client:
        client.apply("trial", {"arms": ["a", "b"], "reward": {"window": "10s"}})
        decision = client.decide("trial", timeout=PATIENCE)
        client.reward(decision, 1)
    (outcome,) = topics.read(connection, connection.topics.outcomes, at_least=1)
    if (outcome["id"], outcome["arm"], outcome["reward"]) != (decision.id, decision.arm, 1):
        raise SystemExit(f"error: the worker did not join the reward to {decision}: {outcome}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run image", description=__doc__)
    parser.add_argument("engine", nargs="?", choices=_BUILD, default="docker")
    engine = parser.parse_args().engine
    runner, run = ("bwrap", _in_bubblewrap) if engine == "buildah" else (engine, _in_container)
    if missing := {tool for tool in (engine, runner) if not shutil.which(tool)} | {
        *missing_tools()
    }:
        parser.error(f"this machine lacks {', '.join(sorted(missing))}")

    build = [*_BUILD[engine], "--file=deploy/Dockerfile", f"--tag={IMAGE}", "."]
    subprocess.run(build, cwd=ROOT, check=True)
    with Cluster() as cluster:
        variables = {
            "ARMSTREAM_BROKERS": cluster.brokers,
            "ARMSTREAM_HTTP_HOST": "127.0.0.1",
            "ARMSTREAM_HTTP_PORT": str(free_port()),
        }
        with run(engine, variables) as armstream:
            subprocess.run([*armstream, "topics"], check=True)
            with subprocess.Popen([*armstream, "worker"]) as worker:
                try:
                    # Not validated, so that no ARMSTREAM_ variable for a real cluster applies.
                    _decide_and_reward(Connection.model_construct(brokers=cluster.brokers))
                finally:
                    worker.terminate()
    print(f"{IMAGE} works: its worker decided a context and joined the reward.")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        raise SystemExit(f"error: {failure}") from None
