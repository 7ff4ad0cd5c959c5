import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import socket
import struct
import subprocess
import termios
from urllib.parse import urlsplit

import pytest

from armstream.admin.experiments import read_experiments
from armstream.cli.commands.demo.screen import screen
from armstream.cli.commands.demo.standings import Standing
from armstream.cli.terminal.output import console
from armstream_schemas import Connection
from testkit.server import call
from testkit.topics import read
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import ARMSTREAM

POLICIES = ["epsilon-greedy", "ucb", "ucb-tree", "thompson"]
BRAILLE = "[\u2801-\u28ff]"
METRICS_URL = r"http://127\.0\.0\.1:\d+/metrics"


@contextlib.contextmanager
def demo(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    """With nothing on the PATH, so no Java and no Docker."""
    with subprocess.Popen(
        [*ARMSTREAM, "demo", *map(str, arguments)],
        env={"PATH": "", "TERM": "xterm-256color", "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def worker_lives(progress):
    """The worker serves /metrics for as long as it runs."""
    return listens(urlsplit(re.search(METRICS_URL, progress)[0]).port)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_with_no_terminal_it_prints_progress_and_a_table_and_ends_by_itself():
    with demo("--seconds", 4) as running:
        table, progress = running.communicate(timeout=2 * PATIENCE)
    assert running.returncode == 0, progress
    assert "\x1b" not in table + progress
    rows = [line.split() for line in table.splitlines()[2:6]]
    assert [row[0] for row in rows] == POLICIES
    [rounds] = {int(row[1].replace(",", "")) for row in rows}
    assert table.splitlines()[-1] == f"Done: {4 * rounds:,} decisions."
    assert all(0 < float(row[3].replace(",", "")) < rounds for row in rows)
    assert not worker_lives(progress)


def test_on_a_terminal_it_draws_curves_until_ctrl_c():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 120, 0, 0))
    seen = bytearray()

    def shown():
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65_536))
        return seen.decode(errors="ignore")

    def has_a_curve():
        return re.search(f"{BRAILLE}{{8}}", shown()) and re.search(METRICS_URL, shown())

    with demo("--seconds", 3_000, stdout=theirs, stderr=theirs) as running:
        wait_for(has_a_curve, lambda: f"a curve in {shown()[-3_000:]}")
        assert worker_lives(shown())
        running.send_signal(signal.SIGINT)
        wait_for(lambda: shown() and running.poll() is not None, "the demo to end")
    assert running.returncode == 0
    assert "Stopped after" in shown()
    assert shown().rindex("\x1b[?25h") > shown().rindex("\x1b[?25l"), "the cursor stays hidden"
    assert not worker_lives(shown())
    os.close(ours)
    os.close(theirs)


def test_it_keeps_its_console_up_but_nothing_outlives_it_even_if_it_is_killed():
    with demo("--seconds", 1, "--keep") as running:
        progress = next(line for line in running.stderr if re.search(METRICS_URL, line))
        port = int(re.search(r"Console: http://127\.0\.0\.1:(\d+)", progress)[1])
        page = "/console/experiment?name=demo-ucb-tree"
        wait_for(lambda: "By <bdi>age" in call(port, page).text, "the console to show results")
        assert "Ctrl-C ends it" in next(running.stderr)
        assert worker_lives(progress)
        running.kill()
        wait_for(lambda: not listens(port), "the server to end")
        wait_for(lambda: not worker_lives(progress), "the worker to end")


@pytest.mark.kafka
def test_on_a_real_cluster_it_keeps_to_its_own_prefix_and_removes_its_experiments(cluster):
    with demo("--brokers", cluster.brokers, "--seconds", 2, "--json") as running:
        printed, progress = running.communicate(timeout=2 * PATIENCE)
    assert running.returncode == 0, progress
    results = json.loads(printed)["results"]
    assert [it["policy"] for it in results] == POLICIES
    connection = Connection(brokers=cluster.brokers, prefix="armstream-demo")
    for it in results:
        outcomes = read(connection, connection.topics.outcomes, experiment=f"demo-{it['policy']}")
        assert it["outcomes"] == len(outcomes) > 0
        lost = [outcome["truth"]["best_mean"] - outcome["truth"]["mean"] for outcome in outcomes]
        assert it["regret"] == pytest.approx(sum(lost))
    assert read_experiments(connection) == {}


@pytest.mark.parametrize(
    ("size", "has_plot"), [((80, 24), True), ((200, 60), True), ((80, 12), False)]
)
def test_a_frame_fits_the_terminal(size, has_plot):
    curve = [(0, 0.0), (12_000, 950.0)]
    pulls = {"question": 7_000, "teaser": 5_000}
    standings = [Standing(policy, 12_000, 6_000, 950.0, pulls, curve) for policy in POLICIES]
    terminal = console()
    terminal.size = size
    with terminal.capture() as drawn:
        terminal.print(screen(standings, "status", terminal.size))
    assert len(drawn.get().splitlines()) < size[1]
    assert bool(re.search(BRAILLE, drawn.get())) == has_plot
