import json

import pytest

from armstream_schemas import Connection
from testkit.workers import run_command


@pytest.fixture
def log(tmp_path):
    lines = [
        f"{arm},{int(arm == best)},0.5,{best}-fan"
        for _ in range(200)
        for best in ("[b]x", "y")
        for arm in ("[b]x", "y")
    ]
    (tmp_path / "log.csv").write_text("\n".join(["item,click,p,kind", *lines]))
    names = ["--arm-column", "item", "--reward-column", "click", "--probability-column", "p"]
    return [tmp_path / "log.csv", *names]


def test_a_csv_log_is_valued_with_no_broker(log):
    done = run_command(Connection(), "evaluate", *log, "--feature", "kind", "--policy", "linucb")
    assert done.returncode == 0, done.stderr
    rows = {line.split("  ")[0].strip(): line for line in done.stdout.splitlines()}
    assert "features: kind" in rows
    assert "0.5 (" in rows["always [b]x"]
    assert "0.9" in rows["linucb"]


def test_an_experiment_file_gives_candidates(log, tmp_path):
    file = tmp_path / "candidates.yaml"
    file.write_text("experiments: {mine: {arms: ['[b]x', y], features: {kind: [y-fan]}}}")
    done = run_command(Connection(), "evaluate", *log, "--candidates", file, "--json")
    [mine] = [it for it in json.loads(done.stdout)["results"] if it["kind"] == "candidate"]
    assert (mine["policy"], mine["dr"]["lower"] > 0.8) == ("mine", True)


def test_tiny_rewards_are_printed_with_their_digits(tmp_path):
    (tmp_path / "log.csv").write_text("arm,reward,probability\n" + "a,1e-9,0.5\nb,2e-9,0.5\n" * 50)
    done = run_command(Connection(), "evaluate", tmp_path / "log.csv")
    assert "mean reward of 1.5e-09" in done.stdout
    assert "2e-09 (1.6" in done.stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--policy", "tompson"], "did you mean 'thompson'"),
        (["--feature", "knd"], "did you mean 'kind'"),
        (["--since", "7"], "--since: '7' is not a duration"),
    ],
)
def test_a_mistake_is_one_line(log, options, cause):
    done = run_command(Connection(), "evaluate", *log, *options)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert cause in line
