"""The table of commands. Each imports what is heavy inside its function, so --help stays quick."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from armstream.cli.commands.apply import apply
from armstream.cli.commands.conclude import conclude
from armstream.cli.commands.delete import delete
from armstream.cli.commands.demo import demo
from armstream.cli.commands.evaluate import evaluate
from armstream.cli.commands.explain import explain
from armstream.cli.commands.export import export
from armstream.cli.commands.history import history
from armstream.cli.commands.list import list_experiments
from armstream.cli.commands.resume import resume
from armstream.cli.commands.serve import serve
from armstream.cli.commands.simulate import simulate
from armstream.cli.commands.status import status
from armstream.cli.commands.topics import topics
from armstream.cli.commands.traffic import traffic
from armstream.cli.commands.void import void
from armstream.cli.commands.warm_start import warm_start
from armstream.cli.commands.worker import worker
from armstream.cli.terminal import output
from armstream.cli.terminal.help import Command
from armstream_schemas import ArmstreamError

# What needs each of the modules that the container image leaves out.
_NOT_IN_THE_IMAGE = {
    "confluent_kafka": "the demo",
    "matplotlib": "--plot",
    "plotext": "the demo",
    "pyarrow": "a Parquet log",
}

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command, _summary in (
    (demo, "Race four policies and draw their regret. Needs no Kafka."),
    (topics, "Create the topics, and check those that exist."),
    (apply, "Publish a file of experiments."),
    (worker, "Run a worker."),
    (serve, "Decide and take rewards over HTTP."),
    (list_experiments, "List the experiments, a line for each."),
    (status, "Show how each experiment is doing."),
    (explain, "Show why an id or a unit got its arm."),
    (conclude, "Serve the winner to everyone, and keep the results."),
    (resume, "Go on after a guard has stopped an experiment."),
    (history, "Show who changed an experiment, when and how."),
    (void, "Take a bad period out of the model and the results."),
    (export, "Print the live experiments and sources as a file."),
    (delete, "Remove an experiment and its model."),
    (traffic, "Play a simulated world or a data file against workers."),
    (simulate, "Compare policies in a simulation, with no Kafka."),
    (evaluate, "Estimate from a log what other policies would have earned."),
    (warm_start, "Teach a live experiment from a log."),
):
    _name = "list" if _command is list_experiments else None
    app.command(_name, cls=Command, short_help=_summary)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        output.say(f"armstream {version('armstream')}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """A streaming bandit worker for Kafka. To see it run: armstream demo"""


def run() -> None:
    """Run the command that the arguments name, and exit. A user's mistake gets one line."""
    output.never_fail_to_encode()
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "armstream", standalone_mode=False) or 0)
    except typer.TyperException as error:
        output.note(f"error: {error.format_message()}")
        sys.exit(error.exit_code)
    except ArmstreamError as error:
        output.note(f"error: {error}")
        sys.exit(1)
    except ModuleNotFoundError as error:
        if error.name not in _NOT_IN_THE_IMAGE:
            raise
        output.note(
            f"error: {_NOT_IN_THE_IMAGE[error.name]} needs {error.name}, which the container image"
            " leaves out. Run this command from a full install: pip install /path/to/clone"
        )
        sys.exit(1)
    except Exception as error:
        # Named by module, because importing a Kafka client would slow every command.
        if type(error).__module__ not in ("kafka.errors", "aiokafka.errors"):
            raise
        output.note(f"error: from Kafka: {error}")
        sys.exit(1)
