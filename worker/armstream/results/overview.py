"""A line about an experiment, for `armstream list` and the console."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from armstream.formats.snapshots import Snapshot
from armstream.results.books.lift import Lift
from armstream.results.problems import Problem, cannot_open, problems_of
from armstream.results.results import Results
from armstream.results.status import in_force
from armstream.results.verdict import Verdict, verdict_of
from armstream_schemas import ArmstreamError, Experiment

# An `idle` experiment has had no traffic of late. A `stalled` one has no worker.
State = Literal["waiting", "running", "idle", "stalled", "paused", "concluded", "unreadable"]

IDLE_MS = 15 * 60_000


class Overview(Struct):
    """`leader` is the arm that the policy chose most of late, and `share` its part of them."""

    name: str
    state: State
    policy: str
    decisions: int = 0
    updated: int | None = None
    leader: str | None = None
    share: float | None = None
    lift: Lift | None = None
    problems: list[Problem] = []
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
    *,
    with_results: bool = True,
) -> Overview:
    """Without results it has only the state and the problems, and costs much less."""
    snapshot = in_force(experiment, snapshot)
    try:
        results = Results(experiment, snapshot)
        verdict = verdict_of(results, now) if with_results else None
    except ArmstreamError as error:
        return Overview(name, "unreadable", experiment.policy_name, problems=[cannot_open(error)])
    ledger = results.live
    overview = Overview(
        name,
        _state(
            experiment,
            ledger.decisions + ledger.excluded,
            now - (ledger.timeline.latest or snapshot.time),
        ),
        experiment.policy_name,
        ledger.decisions,
        snapshot.time or None,
        problems=problems_of(results, sources, now),
    )
    if with_results:
        overview.lift, overview.verdict = results.lift, verdict
        if not experiment.is_stopped:
            leader = ledger.recent.of("contexts").leader(results.gone)
            overview.leader, overview.share = leader or (None, None)
    return overview


def name_order(name: str) -> tuple[list[str | int], str]:
    """A key that sorts the numbers in names by their value.

    >>> sorted(["test-10", "Test-3", "test-2"], key=name_order)
    ['test-2', 'Test-3', 'test-10']
    """
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def _state(experiment: Experiment, decisions: int, quiet_ms: int) -> State:
    if experiment.is_stopped:
        # A pause overrules a conclusion, and the state says what is being served.
        return "paused" if experiment.is_paused else "concluded"
    if not decisions:
        return "waiting"
    return "idle" if quiet_ms > IDLE_MS else "running"
