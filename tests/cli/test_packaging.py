import re
import subprocess
import sys
import tomllib
import zipfile

from testkit.jars import ROOT

PACKAGES = ["worker/armstream", "producers/armstream_producers", "schemas/armstream_schemas"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_wheel_holds_the_three_packages_whole_and_nothing_else(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [path] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        names = set(wheel.namelist())
        [entry_points] = [wheel.read(it).decode() for it in names if it.endswith("points.txt")]
    assert {it for it in names if ".dist-info/" not in it} == {
        file.relative_to((ROOT / package).parent).as_posix()
        for package in PACKAGES
        for file in (ROOT / package).rglob("[!.]*.*")
        if file.suffix != ".pyc"
    }
    assert "armstream = armstream.cli.main:main" in entry_points
    # The built-in policies are one table in code, so that no second list can fall behind it.
    assert "[armstream.policies]" not in entry_points


def test_every_dependency_is_pinned():
    def names(requirements):
        return {re.match(r"[\w.-]*", it)[0].lower().replace("_", "-") for it in requirements}

    pins = [it for it in (ROOT / "constraints.txt").read_text().splitlines() if "==" in it]
    extras = PROJECT["optional-dependencies"]
    wanted = PROJECT["dependencies"] + extras["msk"] + extras["test"]
    assert names(wanted) - names(pins) == set()


def test_the_run_script_says_so_when_there_is_no_fit_python(tmp_path):
    for name in ("run", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    ended = subprocess.run(
        ["sh", tmp_path / "run", "demo"],
        env={"PATH": "/usr/bin:/bin", "PYTHON": "false"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 1
    assert (
        ended.stderr
        == "error: armstream needs Python 3.11 or later; set PYTHON to the path of one\n"
    )
