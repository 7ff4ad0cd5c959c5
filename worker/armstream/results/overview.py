"""A line about an experiment, for `armstream list` and the console."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from armstream.formats.snapshots import Snapshot
from armstream.results.books.lift import Lift
from armstream.results.figures import winner_name
from armstream.results.problems import Problem, cannot_open, problems_of
from armstream.results.results import Results
from armstream.results.status import in_force
from armstream.results.verdict import Verdict, verdict_of
from armstream_schemas import ArmstreamError, Experiment

# An `idle` experiment has had no traffic of late. A `stalled` one has no worker.
State = Literal["waiting", "running", "idle", "stalled", "paused", "concluded", "unreadable"]

IDLE_MS = 15 * 60_000


class Overview(Struct):
    """`leader` is the arm that the policy chose most of late, and `share` its part of the choices.

    `winner` is what a concluded experiment serves, unless it is paused too.
    """

    name: str
    state: State
    policy: str
    decisions: int = 0
    updated: int | None = None
    leader: str | None = None
    share: float | None = None
    lift: Lift | None = None
    problems: list[Problem] = []
    winner: str | None = None
    verdict: Verdict | None = None

    def without_workers(self) -> "Overview":
        """With no worker, a snapshot cannot tell whether there is traffic."""
        is_open = self.state in ("waiting", "running", "idle")
        return replace(self, state="stalled") if is_open else self


def overview_of(
    name: str,
    experiment: Experiment,
    snapshot: Snapshot | None,
    now: int,
    sources: Iterable[str] = (),
) -> Overview:
    snapshot = in_force(experiment, snapshot)
    try:
        results = Results(experiment, snapshot)
        verdict = verdict_of(results, now)
    except ArmstreamError as error:
        return Overview(name, "unreadable", experiment.policy_name, problems=[cannot_open(error)])
    ledger, live, conclusion = results.ledger, results.live, experiment.concluded
    leader, share = ledger.recent.of("contexts").leader() or (None, None)
    return Overview(
        name,
        _state(experiment, live.decisions, now - (live.timeline.latest or snapshot.time)),
        experiment.policy_name,
        live.decisions,
        snapshot.time or None,
        leader,
        share,
        results.lift,
        problems_of(results, sources, now),
        winner_name(conclusion.winner) if conclusion and not experiment.paused else None,
        verdict,
    )


def name_order(name: str) -> tuple[list[str | int], str]:
    """A key that sorts the numbers in names by their value.

    >>> sorted(["test-10", "Test-3", "test-2"], key=name_order)
    ['test-2', 'Test-3', 'test-10']
    """
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def _state(experiment: Experiment, decisions: int, quiet_ms: int) -> State:
    if experiment.is_stopped:
        return "concluded" if experiment.concluded else "paused"
    if not decisions:
        return "waiting"
    return "idle" if quiet_ms > IDLE_MS else "running"
