import json

import pytest

from armstream.cli.main import main
from armstream_producers.worlds import WORLDS

QUICK = ["--rounds", "200", "--runs", "2", "--batch", "20"]


@pytest.fixture
def simulate(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["armstream", "simulate", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_json_has_a_result_for_each_policy(simulate):
    policies = ["--policy", "ucb", "--policy", "thompson"]
    code, out, _ = simulate("--means", "0.9,0.5", *policies, *QUICK, "--json")
    ucb, thompson = json.loads(out)["results"]
    assert (code, ucb["policy"], thompson["policy"]) == (0, "ucb", "thompson")
    assert 0 <= ucb["stderr"] < ucb["regret"] < ucb["bound"]
    assert thompson["bound"] is None


def test_options_reach_the_policy(simulate):
    policies = ["--policy", "epsilon-greedy:k=1", "--policy", "epsilon-greedy:k=1000"]
    _, out, _ = simulate("--means", "1,0", *policies, *QUICK, "--json")
    greedy, curious = json.loads(out)["results"]
    assert greedy["regret"] < curious["regret"] / 3


def test_progress_goes_to_standard_error_as_lines_or_on_a_terminal_as_a_bar(simulate, monkeypatch):
    monkeypatch.setattr("armstream.cli.terminal.progress._LINE_SECONDS", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    _, plain, lines = simulate("--world", "a", *QUICK, "--json")
    assert "thompson: 50%\n" in lines
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, bar = simulate("--world", "a", *QUICK, "--json")
    assert "━" in bar
    assert out == plain


def test_the_help_names_every_world(simulate):
    words = simulate("--help")[1].replace(",", " ").replace(";", " ").replace(".", " ").split()
    assert set(WORLDS) <= set(words)


def test_a_file_name_stays_text_in_the_table_and_the_plot(simulate, tmp_path):
    data, plot = tmp_path / "[bold]$x^$.csv", tmp_path / "regret.svg"
    data.write_text("size,kind\n1,small\n9,big\n")
    code, out, _ = simulate("--data", data, "--label", "KIND", *QUICK, "--plot", plot)
    assert code == 0
    assert data.name in out
    assert data.name in plot.read_text()


def test_a_table_of_clicks_is_replayed_and_plotted_with_its_bound(simulate, tmp_path):
    data, plot = tmp_path / "tests.csv", tmp_path / "regret.svg"
    data.write_text("test_id,impressions,clicks\na,100,10\na,100,50\nb,200,20\nb,200,20\n")
    _, out, _ = simulate("--data", data, "--policy", "ucb", "--json", "--plot", plot)
    found = json.loads(out)
    assert (found["rounds"], found["even_split"]) == (300, pytest.approx(20))
    assert found["results"][0]["regret"] < 15
    assert "bound for ucb" in plot.read_text()


def test_past_tests_are_one_experiment_for_each_policy_that_can_serve_items(simulate, tmp_path):
    data = tmp_path / "tests.csv"
    data.write_text("test_id,impressions,clicks\na,100,10\na,100,50\nb,200,20\nb,200,20\n")
    found = json.loads(simulate("--data", data, "--per-item", "--batch", 20, "--json")[1])
    assert (found["rounds"], found["even_split"]) == (600, pytest.approx(40))
    policies = [it["policy"] for it in found["results"]]
    assert policies[0] == "pooled-thompson"
    assert sorted(policies) == ["epsilon-greedy", "kl-ucb", "pooled-thompson", "ucb"]
    assert found["results"][0]["regret"] < 30


def test_a_policy_that_cannot_serve_a_world_is_refused_with_the_reason(simulate):
    code, out, err = simulate("--world", "shelf", "--policy", "ucb")
    assert (code, out) == (1, "")
    assert "ucb cannot serve arm_features" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "tompson"], "did you mean 'thompson'"),
        (["--policy", "epsilon-greedy:k"], "write options as in"),
        (["--policy", "ucb:colour=red"], "colour"),
        (["--min-exploration", "2"], "min_exploration"),
        (["--half-life", "10"], "give a unit"),
        (["--learn", "early"], "give --delay"),
        (["--blind"], "nothing to hide"),
        (["--plot", "regret.txt"], "must end in"),
        (["--plot", "absent/regret.png"], "no folder"),
    ],
)
def test_a_mistake_is_one_line_before_any_round_is_played(simulate, arguments, message):
    code, out, err = simulate("--world", "a", *arguments)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
