"""A line about an experiment, for `armstream list` and the console. It opens no model."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from armstream.formats.snapshots import Snapshot
from armstream.results.books.ledger import OTHER_ARMS, Ledger
from armstream.results.books.lift import Lift
from armstream.results.books.timeline import ARMS_IN_A_POINT, short_code
from armstream.results.figures import duration
from armstream.results.health import Join, SourceStatus, join_of, sources_of
from armstream.results.results import Results
from armstream.results.status import in_force
from armstream_schemas import ArmstreamError, Experiment

State = Literal["waiting", "running", "idle", "paused", "concluded", "unreadable"]

IDLE_MS = 15 * 60_000
# With fewer outcomes, or a smaller share of dead letters, nothing need be wrong.
_TELLING_OUTCOMES = 200
_TELLING_SHARE = 0.01


class Problem(Struct):
    what: str
    advice: str


class Overview(Struct):
    """`leader` is the arm with the most pulls of late, and `share` its part of them."""

    name: str
    state: State
    policy: str
    decisions: int = 0
    updated: int | None = None
    leader: str | None = None
    share: float | None = None
    lift: Lift | None = None
    problems: list[Problem] = []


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
    except ArmstreamError as error:
        problems = [Problem("Its model cannot be opened", str(error))]
        return Overview(name, "unreadable", experiment.policy_name, problems=problems)
    ledger, live = results.ledger, results.live
    lift = ledger.holdout.lift(experiment) if ledger.holdout else None
    return Overview(
        name,
        _state(experiment, live.decisions, now - (live.timeline.latest or snapshot.time)),
        experiment.policy_name,
        live.decisions,
        snapshot.time or None,
        *_leader(ledger),
        lift,
        _problems(experiment, join_of(live, experiment), sources_of(live, sources), lift),
    )


def _leader(ledger: Ledger) -> tuple[str | None, float | None]:
    """By recent pulls: an early favourite may keep the most of all time long after it has lost."""
    pulls = {name: float(arm.pulls) for name, arm in ledger.arms.items() if arm.pulls}
    total = sum(pulls.values())
    if point := ledger.timeline.recent():
        before, shares = total * point.decisions / ledger.decisions, point.shares
        # An arm that the point left out had no more than the last one that it names.
        least = min(shares.values()) if len(shares) == ARMS_IN_A_POINT else 0
        pulls = {arm: n - before * shares.get(short_code(arm), least) for arm, n in pulls.items()}
        total -= before
    leader = max(sorted(pulls.keys() - {OTHER_ARMS}), key=pulls.__getitem__, default=None)
    return (leader, min(pulls[leader] / total, 1)) if leader and total > 0 else (None, None)


def _state(experiment: Experiment, decisions: int, quiet_ms: int) -> State:
    if experiment.is_stopped:
        return "concluded" if experiment.concluded else "paused"
    if not decisions:
        return "waiting"
    return "idle" if quiet_ms > IDLE_MS else "running"


def _problems(
    experiment: Experiment, join: Join, sources: list[SourceStatus], lift: Lift | None
) -> list[Problem]:
    found = []
    decisions = join.pending + join.rewarded + join.defaulted + join.not_shown
    if lift and lift.verdict < 0 and not experiment.is_stopped:
        advice = "Check that the reward measures what you want, or pause the experiment."
        found.append(Problem("It earns less than the baseline", advice))
    if join.defaulted >= _TELLING_OUTCOMES and not (join.rewarded or join.credited):
        advice = "Check that the application sends them, with this experiment's name."
        found.append(Problem("No reward has joined", advice))
    if (lost := sum(join.dead_letters.values())) > _TELLING_SHARE * decisions:
        reason = max(join.dead_letters, key=join.dead_letters.__getitem__)
        advice = f"These records could not be used. The commonest reason is {reason}."
        found.append(Problem(f"{lost:,} dead letter{'s' * (lost > 1)}", advice))
    if join.is_tight:
        advice = f"It is {duration(join.window_ms)}, and some rewards only just come in time."
        found.append(Problem("The reward window may be too short", advice))
    for source in sources:
        if not source.read and decisions >= _TELLING_OUTCOMES:
            advice = "Check that its topic gets records, and that the workers may read it."
            found.append(Problem(f"The source {source.name} has read nothing", advice))
        elif source.read >= _TELLING_OUTCOMES and not (source.credited or source.decided):
            advice = "Check its filter, and that its units are spelt as in the contexts."
            found.append(Problem(f"No record of the source {source.name} was used", advice))
    return found
