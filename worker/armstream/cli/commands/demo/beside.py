"""Run a user's program beside a broker, a worker and a server, and show how its experiments do."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import typer

from armstream.admin.experiments import apply_experiments, delete_experiments
from armstream.admin.sources import apply_sources, delete_sources
from armstream.cli.commands.demo.broker import apart, demo_cluster, is_embedded
from armstream.cli.commands.demo.program import find_program, running
from armstream.cli.commands.demo.worker_process import WorkerProcess, environment, worker_process
from armstream.cli.terminal import output
from armstream.cli.terminal.signals import stop_request
from armstream.results.figures import figure
from armstream.results.lift_words import lift_words
from armstream.results.status import Status
from armstream.server.results import Statuses
from armstream_schemas import ArmstreamError, Connection
from armstream_schemas.experiment_file import ExperimentFile
from armstream_schemas.source_file import load_file

_START_SECONDS, _LOOK_SECONDS = 0.2, 2
_MOST_LAST_LOOKS = 5
# The embedded broker gives one batch of a partition to each fetch, so several slots would fall
# behind on the small batches that they send each other.
_EMBEDDED_SLOTS = 1


class Ending(NamedTuple):
    """What ends the demo, beside Ctrl-C and the end of the program."""

    seconds: float
    at_lift: bool
    # Whether the console stays up after a program that has succeeded.
    outlives_program: bool


def run_beside(
    given: Connection, path: Path | None, command: list[str], ending: Ending, port: int, json: bool
) -> None:
    """With no file, the program applies its own experiments."""
    file, command = load_file(path) if path else ExperimentFile(), find_program(command)
    bare = [name for name, experiment in file.experiments.items() if not experiment.holdout]
    if ending.at_lift and bare:
        raise ArmstreamError(f"--until-lift needs a holdout, and {bare[0]!r} has none")
    with ExitStack() as stack:
        stop = stack.enter_context(stop_request())
        where = "an embedded broker" if is_embedded(given) else given.brokers
        output.note(f"Starting a worker and a server on {where}")
        topics = [source.topic for source in file.sources.values()]
        connection = stack.enter_context(demo_cluster(apart(given), topics, _EMBEDDED_SLOTS))
        stack.enter_context(_applied(connection, file))
        worker = stack.enter_context(worker_process(connection))
        server = stack.enter_context(worker_process(connection, "serve", port))
        while not (worker.page("/readyz") and server.page("/readyz")):
            if stop.wait(_START_SECONDS):
                return
        output.note(f"Console: {server.url}  Ctrl-C ends the demo.")
        variables = environment(connection) | {"ARMSTREAM_URL": server.url}
        program = stack.enter_context(running(command, variables))
        ends_at, results = time.monotonic() + ending.seconds, Statuses([], [])
        looks_after_its_end = 0
        while not stop.wait(_LOOK_SECONDS):
            worker.page("/healthz")  # raises if the worker has ended
            before, results = _counts(results), _results(server, file) or results
            output.note("; ".join(map(_progress, results.experiments)))
            # The worker may still be reading the last that a successful program sent.
            looks_after_its_end += program.poll() == 0 and not ending.outlives_program
            is_settled = looks_after_its_end > 1 and _counts(results) == before
            if is_settled or looks_after_its_end > _MOST_LAST_LOOKS:
                break
            if program.poll() or time.monotonic() >= ends_at:
                break
            if ending.at_lift and _beat_their_holdouts(results.experiments):
                break
        failure = program.poll()
    if json:
        output.print_json(results)
    else:
        heads = ["experiment", "decisions", "mean reward", "in the holdout", "lift", "dead letters"]
        output.print_table(heads, map(_row, results.experiments))
    if failure:
        # As in a shell, a program that a signal ended has that signal's number above 128.
        status = failure if failure > 0 else 128 - failure
        output.note(f"error: {Path(command[0]).name} ended with status {status}")
        raise typer.Exit(status)


@contextmanager
def _applied(connection: Connection, file: ExperimentFile) -> Iterator[None]:
    """On a real cluster, each run starts from nothing and leaves only topics."""
    with ExitStack() as stack:
        apply_experiments(connection, file.experiments, reset=file.experiments.keys())
        stack.callback(delete_experiments, connection, file.experiments.keys())
        if file.sources:
            apply_sources(connection, file.sources)
            stack.callback(delete_sources, connection, file.sources.keys())
        yield


def _results(server: WorkerProcess, file: ExperimentFile) -> Statuses | None:
    """The console's figures. On a cluster, another demo may have experiments there too."""
    if not (page := server.page("/v1/experiments")):
        return None
    found = msgspec.json.decode(page, type=Statuses)
    ours = [
        status
        for status in found.experiments
        if status.name in file.experiments or not file.experiments
    ]
    return Statuses(ours, found.dead_letters)


def _counts(results: Statuses) -> list[int]:
    return [status.decisions for status in results.experiments]


def _beat_their_holdouts(statuses: list[Status]) -> bool:
    return bool(statuses) and all(status.lift and status.lift.verdict > 0 for status in statuses)


def _progress(status: Status) -> str:
    lift = f", lift {lift_words(status.lift)}" if status.lift else ""
    return f"{status.name}: {status.decisions:,} decisions{lift}"


def _row(status: Status) -> list[str]:
    means = (
        (status.lift.policy_mean, status.lift.holdout_mean)
        if status.lift
        else (_mean_reward(status), None)
    )
    letters = sum(status.join.dead_letters.values())
    return [
        status.name,
        f"{status.decisions:,}",
        *map(figure, means),
        lift_words(status.lift),
        f"{letters:,}",
    ]


def _mean_reward(status: Status) -> float | None:
    outcomes = sum(arm.outcomes for arm in status.arms)
    return sum(arm.reward_sum for arm in status.arms) / outcomes if outcomes else None
