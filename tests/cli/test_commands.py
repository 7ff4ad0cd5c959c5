"""What every command promises: one line for a mistake, JSON on request, names as typed."""

import json
import re
import signal
import socket
import subprocess
import sys
import uuid

import pytest
from typer.main import get_command

from armstream.admin.experiments import read_experiments
from armstream.cli.app import app
from armstream.cli.main import main
from testkit.jars import ROOT
from testkit.kafka import free_port
from testkit.waiting import PATIENCE
from testkit.workers import ARMSTREAM

EXAMPLE = ROOT / "examples/experiments.yaml"
COMMANDS = get_command(app).commands
ON_KAFKA = [
    ["apply", EXAMPLE],
    ["delete", "headline"],
    ["status"],
    ["traffic", "--means", "0.9,0.1"],
]


@pytest.fixture
def armstream(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["armstream", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    # A command that gets as far as connecting must not find a broker on the default port.
    monkeypatch.setenv("ARMSTREAM_BROKERS", f"127.0.0.1:{free_port()}")
    return run


@pytest.fixture
def on_kafka(armstream, monkeypatch, cluster):
    monkeypatch.setenv("ARMSTREAM_BROKERS", cluster.brokers)
    monkeypatch.setenv("ARMSTREAM_PREFIX", f"c{uuid.uuid4().hex[:10]}")
    return armstream


def cause_of(ended):
    status, out, err = ended
    assert status > 0
    assert out == ""
    [line] = err.splitlines()
    assert line.startswith("error: ")
    return line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["wroker"], "wroker"),
        (["topics", "--partitons", 4], "--partitions"),
        (["topics", "--partitions", 0], "--partitions"),
        (["topics", "--prefix", "a b"], "--prefix"),
        (["topics", "--security-protocol", "TLS"], "SASL_SSL"),
        (["worker", "--brokers", "127.0.0.1:kafka"], "host:port"),
        (["worker", "--http-port", 70_000], "--http-port"),
        (["apply"], "FILE"),
        (["apply", "absent.yaml"], "absent.yaml: No such file"),
        (["apply", ROOT / "LICENSE"], "LICENSE"),
        (["demo", "--seconds", 0], "--seconds"),
        (["traffic"], "give one of"),
        (["traffic", "--data", "absent.csv", "--label", "x"], "absent.csv"),
        (["traffic", "--world", "a", "--policy", "thomson"], "did you mean 'thompson'"),
        (["traffic", "--world", "a", "--window", 10], "give a unit"),
        (["traffic", "--world", "a", "--rounds", 5, "--endless"], "not both"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(armstream, arguments, cause):
    assert cause in cause_of(armstream(*arguments))


@pytest.mark.parametrize("arguments", [["topics"], *ON_KAFKA])
def test_an_unreachable_broker_is_named(armstream, arguments):
    assert re.search(
        r"Kafka at 127\.0\.0\.1.*(refused|call failed)", cause_of(armstream(*arguments))
    )


def test_a_flag_wins_over_its_variable_and_a_bad_variable_is_named(armstream, monkeypatch):
    monkeypatch.setenv("ARMSTREAM_PREFIX", "a b")
    assert "ARMSTREAM_PREFIX" in cause_of(armstream("topics"))
    assert "cannot reach" in cause_of(armstream("topics", "--prefix", "good"))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_help_and_no_password_is_one(armstream, name):
    status, out, _ = armstream(name, "--help")
    flags = [flag for it in COMMANDS[name].params for flag in it.opts if flag.startswith("--")]
    assert status == 0
    assert all(flag in out for flag in flags)
    assert not any(flag.endswith("password") for flag in flags)
    assert "--json" in flags or name == "worker"


@pytest.mark.parametrize("command", ["worker", "serve", "topics"])
def test_sigterm_ends_a_containers_first_process_while_it_waits_for_kafka(command):
    def as_first_process():
        """To PID 1, a signal that has no handler does nothing."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE)
        arguments = [*ARMSTREAM, command, f"--brokers=127.0.0.1:{silent.getsockname()[1]}"]
        with (
            subprocess.Popen(arguments, preexec_fn=as_first_process) as process,
            silent.accept()[0],
        ):
            process.terminate()
            assert process.wait(PATIENCE) == 128 + signal.SIGTERM


def test_starting_loads_no_heavy_library():
    heavy = {"aiokafka", "confluent_kafka", "faust", "kafka", "matplotlib", "numpy", "plotext"}
    code = "import sys, armstream.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "typer" in loaded
    assert heavy.isdisjoint(loaded)


@pytest.mark.kafka
@pytest.mark.parametrize("arguments", ON_KAFKA)
def test_missing_topics_are_named_with_their_cure(on_kafka, arguments):
    assert re.search(r"no topic c.*`armstream topics`", cause_of(on_kafka(*arguments)))


@pytest.mark.kafka
def test_topics_apply_and_delete_print_json(on_kafka):
    def result(*arguments):
        status, out, err = on_kafka(*arguments, "--json")
        assert (status, err) == (0, "")
        return json.loads(out)

    def actions(*options):
        return {it["name"]: it["action"] for it in result("apply", EXAMPLE, *options)["changes"]}

    contexts = result("topics", "--partitions", 2)["topics"][0]
    assert (contexts["partitions"], contexts["created"]) == (2, True)
    created = dict.fromkeys(["headline", "coupon", "delivery-fee"], "create")
    assert actions("--dry-run") == actions() == created
    assert result("delete", "coupon") == {"deleted": ["coupon"]}
    after = {"headline": "reset", "coupon": "create", "delivery-fee": "unchanged"}
    assert actions("--reset", "headline") == after


@pytest.mark.kafka
def test_names_print_as_typed_and_control_codes_stay_text(armstream, connection, tmp_path):
    name, arm = '[bold]é "x" :smile: 🎉 {0}[/]', "[red]it's[/red] 🍕"
    path = tmp_path / "odd.yaml"
    where = "--brokers", connection.brokers, "--prefix", connection.prefix
    for arms in (["a"], ["a", arm]):
        experiments = {name: {"arms": arms}, "\x1b[2J": {"arms": ["a"]}}
        path.write_text(json.dumps({"experiments": experiments}, ensure_ascii=False), "utf-8")
        _, out, _ = armstream("apply", path, *where)
    assert out.splitlines() == [
        f"{name}: updated (thompson, window 10m)",
        f'  arms: ["a"] -> ["a","{arm}"]',
        r"\x1b[2J: unchanged",
    ]
    assert read_experiments(connection)[name].arms == ["a", arm]
    assert armstream("delete", name, *where)[1] == f"{name}: deleted\n"
