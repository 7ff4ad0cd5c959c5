"""Run a user's program beside a broker, a worker and a server, and show how its experiments do."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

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
# The embedded broker gives one batch of a partition to each fetch, so several slots would fall
# behind on the small batches that they send each other.
_EMBEDDED_SLOTS = 1


def run_beside(
    given: Connection, path: Path, command: list[str], seconds: float, until_lift: bool, json: bool
) -> None:
    file, command = load_file(path), find_program(command)
    if until_lift and (bare := [name for name, it in file.experiments.items() if not it.holdout]):
        raise ArmstreamError(f"--until-lift needs a holdout, and {bare[0]!r} has none")
    with ExitStack() as stack:
        stop = stack.enter_context(stop_request())
        where = "an embedded broker" if is_embedded(given) else given.brokers
        output.note(f"Starting a worker and a server on {where}")
        topics = [it.topic for it in file.sources.values()]
        connection = stack.enter_context(demo_cluster(apart(given), topics, _EMBEDDED_SLOTS))
        stack.enter_context(_applied(connection, file))
        worker = stack.enter_context(worker_process(connection))
        server = stack.enter_context(worker_process(connection, "serve"))
        while not (worker.page("/readyz") and server.page("/readyz")):
            if stop.wait(_START_SECONDS):
                return
        output.note(f"Console: {server.url}  Ctrl-C ends it.")
        variables = environment(connection) | {"ARMSTREAM_URL": server.url}
        program = stack.enter_context(running(command, variables))
        ends_at, results = time.monotonic() + seconds, Statuses([], [])
        while not stop.wait(_LOOK_SECONDS):
            worker.page("/healthz")  # raises if the worker has ended
            results = _results(server, file) or results
            output.note("; ".join(map(_progress, results.experiments)))
            if program.poll() or time.monotonic() >= ends_at:
                break
            if until_lift and _beat_their_holdouts(results.experiments):
                break
        failure = program.poll()
    if json:
        output.print_json(results)
    else:
        heads = ["experiment", "decisions", "mean reward", "in the holdout", "lift", "dead letters"]
        output.print_table(heads, map(_row, results.experiments))
    if failure:
        raise ArmstreamError(f"{Path(command[0]).name} ended with status {failure}")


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
    ours = [it for it in found.experiments if it.name in file.experiments]
    return Statuses(ours, found.dead_letters)


def _beat_their_holdouts(statuses: list[Status]) -> bool:
    return bool(statuses) and all(it.lift and it.lift.verdict > 0 for it in statuses)


def _progress(it: Status) -> str:
    lift = f", lift {lift_words(it.lift)}" if it.lift else ""
    return f"{it.name}: {it.decisions:,} decisions{lift}"


def _row(it: Status) -> list[str]:
    means = (it.lift.policy_mean, it.lift.holdout_mean) if it.lift else (_mean_reward(it), None)
    letters = sum(it.join.dead_letters.values())
    return [it.name, f"{it.decisions:,}", *map(figure, means), lift_words(it.lift), f"{letters:,}"]


def _mean_reward(it: Status) -> float | None:
    outcomes = sum(arm.outcomes for arm in it.arms)
    return sum(arm.reward_sum for arm in it.arms) / outcomes if outcomes else None
