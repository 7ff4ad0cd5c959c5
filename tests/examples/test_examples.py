"""The examples, each by its README's command, and the demo that runs them."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from armstream.admin.experiments import apply_experiments, read_experiments
from armstream.admin.sources import read_sources
from testkit.kafka import free_port
from testkit.server import call
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import ARMSTREAM

ROOT = Path(__file__).parents[2]
NEWS, COUPONS = "examples/news/experiments.yaml", "examples/coupons/experiments.yaml"


def documented(example):
    [line] = re.findall(
        r"^\./run (.*)", (ROOT / "examples" / example / "README.md").read_text(), re.M
    )
    return shlex.split(line)


class Run:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def wait_to_read(self, pattern):
        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.log.read_text())
            assert match or not has_ended, self.log.read_text()
            return match

        return wait_for(found, lambda: f"{pattern} in {self.log.read_text()}")

    def port_of(self, what):
        return int(self.wait_to_read(rf"{what}: http://127\.0\.0\.1:(\d+)\s")[1])

    def result(self, status=0):
        printed, _ = self.process.communicate(timeout=3 * PATIENCE)
        assert self.process.returncode == status, self.log.read_text()
        assert "Traceback" not in self.log.read_text()
        return printed


@pytest.fixture
def run(tmp_path):
    @contextmanager
    def start(*arguments):
        variables = {k: v for k, v in os.environ.items() if not k.startswith("ARMSTREAM_")}
        log = tmp_path / "log"
        with (
            log.open("a") as errors,
            subprocess.Popen(
                [*ARMSTREAM, *arguments],
                cwd=ROOT,
                env=variables,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            ) as process,
        ):
            try:
                yield Run(process, log)
            finally:
                process.kill()
                print(log.read_text())

    return start


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "experiments"),
    [
        ("news", ["headline"]),
        ("shelf", ["shelf"]),
        ("coupons", ["coupon", "shipping"]),
        ("payments", ["route"]),
    ],
)
def test_an_example_learns_and_ends_by_itself(run, example, experiments):
    """Each baseline earns as much as chance does, or goes down, so only learning gives a lift."""
    if example == "shelf" and not shutil.which("node"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("THE SHELF EXAMPLE WAS NOT TESTED: it needs Node.js")
    with run(*documented(example)) as running:
        console = running.port_of("Console")
        page = call(console, f"/console/experiment?name={experiments[0]}")
        rows = [re.split(r"\s{2,}", it.strip()) for it in running.result().splitlines()[2:]]
    assert page.status_code == 200
    assert [row[0] for row in rows] == experiments
    for _, _, mean, held_out, lift, dead_letters in rows:
        assert float(mean) > float(held_out) > 0
        assert re.fullmatch(r"\+\S+ to \+\S+(%| per decision)", lift)
        assert dead_letters == "0"
    assert not listens(console)
    if example == "payments":
        shares = re.findall(r"north is DOWN: north (\d+)%.*west (\d+)%", running.log.read_text())
        assert min(int(north) for north, _ in shares) < 60
        assert min(int(west) for _, west in shares) >= 10


@pytest.mark.slow
def test_ctrl_c_ends_every_process_of_the_program(run):
    with run(*(it.replace("--until-lift", "--keep") for it in documented("news"))) as running:
        site = running.port_of("The site")
        assert len(call(site, "/").json()) == 20
        running.wait_to_read("headline: [1-9]")
        running.process.send_signal(signal.SIGINT)
        assert "headline" in running.result()
    wait_for(lambda: not listens(site), "the site to end")


def test_the_program_ends_even_if_the_demo_is_killed():
    program = [sys.executable, "-c", "import time; print('up', flush=True); time.sleep(600)"]
    demo = (
        "from armstream.cli.commands.demo.program import running\n"
        f"with running({program}, {{}}) as program: program.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", demo], stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"up\n"
        process.kill()
        # The pipe closes only when the program, which shares it, has ended too.
        process.communicate(timeout=PATIENCE)


@pytest.mark.kafka
def test_on_a_cluster_it_spares_live_experiments_and_reports_a_failure(run, connection):
    apply_experiments(connection, {"coupon": {"arms": ["live", "too"]}})
    live = read_experiments(connection)
    where = "--brokers", connection.brokers, "--prefix", connection.prefix
    command = "python", "-c", "print('not a result'); raise SystemExit(3)"
    with run("demo", *where, "--experiments", COUPONS, "--keep", "--json", "--", *command) as it:
        results = json.loads(it.result(status=3))["experiments"]
        it.wait_to_read("error: python ended with status 3")
    assert [source["name"] for it in results for source in it["sources"]] == ["orders", "orders"]
    assert read_experiments(connection) == live
    its_own = connection.model_copy(update={"prefix": f"{connection.prefix}-demo"})
    assert read_experiments(its_own) == read_sources(its_own) == {}


@pytest.mark.slow
def test_it_takes_a_port_and_ends_when_the_program_does(run):
    program = (
        "from armstream_producers import Client\n"
        "with Client(local=True) as client:\n"
        "    client.apply('own', {'arms': ['a', 'b']})\n"
        "    client.decide('own')"
    )
    port = free_port()
    with run("demo", "--port", str(port), "--json", "--", "python", "-c", program) as running:
        assert running.port_of("Console") == port
        assert [status["name"] for status in json.loads(running.result())["experiments"]] == ["own"]
    assert not listens(port)


@pytest.mark.slow
def test_seconds_end_the_wait_for_a_lift_that_never_comes(run):
    program = "python", "-c", "import time; time.sleep(600)"
    endings = "--until-lift", "--seconds", "1"
    with run("demo", "--experiments", NEWS, *endings, "--json", "--", *program) as running:
        [status] = json.loads(running.result())["experiments"]
    assert status["decisions"] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--experiments", NEWS], "give both"),
        (["--experiments", NEWS, "--", "nodee"], "cannot run 'nodee'"),
        (
            ["--experiments", "examples/experiments.yaml", "--until-lift", "--", "python"],
            "needs a holdout",
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(run, arguments, cause):
    with run("demo", *arguments) as running:
        running.result(status=1)
    [line] = running.log.read_text().splitlines()
    assert cause in line
