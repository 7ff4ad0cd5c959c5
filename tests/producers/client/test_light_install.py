"""The `client/` distribution, with nothing beside it but what it requires."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from armstream_schemas.resolve import policy_names
from testkit.jars import ROOT
from testkit.topics import read
from testkit.waiting import PATIENCE
from testkit.workers import Worker, environment

LIGHT, FULL = (
    tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
    for folder in ("client", ".")
)
HEAVY = {"aiohttp", "aiokafka", "boto3", "confluent-kafka", "fastavro", "faust-streaming"}
HEAVY |= {"jinja2", "matplotlib", "protobuf", "pyarrow", "rich", "typer"}

APPLICATION = """
from armstream_producers import Client
from armstream_schemas.resolve import policy_class, policy_names

print(len([policy_class(name) for name in policy_names()]))
reward = {"window": "1h", "learn": "on_reward", "default": None}
with Client(local=True) as client:
    client.apply("e", {"arms": ["a", "b"], "features": {"x": ["y", "z"]}, "reward": reward})
    for round_trip in (False, True):
        client.reward(client.decide("e", {"x": "y"}, timeout=120, round_trip=round_trip), 1)
    client.apply("items", {"arms": "any", "per_item": True})
    client.apply("shelf", {"arms": "any", "positions": 2})
    assert client.decide("items", item="story", arms=["a"], timeout=0).arm == "a"
    assert len(client.decide("shelf", arms=["a", "b", "c"], timeout=0).ranking) == 2
"""


def required(lines, extras=()):
    """The installed distributions that these requirements bring."""
    for requirement in map(Requirement, lines):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found = distribution(requirement.name)
            assert found.version in requirement.specifier
            yield found
            yield from required(found.requires or [], requirement.extras)


def test_it_matches_the_full_package_and_brings_nothing_heavy():
    for key in ("version", "requires-python"):
        assert LIGHT[key] == FULL[key]
    assert "scripts" not in LIGHT
    assert LIGHT["optional-dependencies"] == {"msk": FULL["optional-dependencies"]["msk"]}
    assert HEAVY.isdisjoint(it.name.lower() for it in required(LIGHT["dependencies"]))


def install(folder, site):
    wheels = site.with_name(f"{folder.name}-wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", wheels]
    subprocess.run(build, cwd=folder, check=True, capture_output=True)
    with zipfile.ZipFile(*wheels.glob("*.whl")) as wheel:
        wheel.extractall(site)


def link(requirements, site):
    site.mkdir(exist_ok=True)
    tops = {file.parts[0]: found for found in required(requirements) for file in found.files}
    for top in tops.keys() - {"..", "__pycache__"}:
        (site / top).symlink_to(tops[top].locate_file(top))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the light install, for `python -S`."""
    site = tmp_path_factory.mktemp("light") / "site"
    install(ROOT / "client", site)
    link(LIGHT["dependencies"], site)
    return site


def test_every_example_passes_its_own_unit_test(site, tmp_path):
    examples = [folder for folder in (ROOT / "examples").iterdir() if any(folder.glob("*.*"))]
    assert [folder for folder in examples if not any(folder.glob("test_*.py"))] == []
    if not (shutil.which("node") or os.environ.get("CI")):
        examples.remove(ROOT / "examples/shelf")
    link(["pytest"], tools := tmp_path / "tools")
    install(ROOT / "examples/own_policy", tools)
    # With this project's settings, pytest would put the whole clone on the path.
    settings = ["-c", os.devnull, "--rootdir", ROOT / "examples", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-S", "-m", "pytest", *settings, *examples],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "PYTHONPATH": f"{site}{os.pathsep}{tools}"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.kafka
def test_it_decides_and_rewards_against_a_worker(connection, site, tmp_path):
    with Worker(connection):
        done = subprocess.run(
            [sys.executable, "-S", "-c", APPLICATION],
            cwd=tmp_path,
            env=environment(connection) | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert int(done.stdout) == len(policy_names())
        assert [it["reward"] for it in read(connection, connection.topics.outcomes, 2)] == [1, 1]
