"""All that `armstream status` says of an experiment: its report, and what is too dear to scrape."""

from itertools import accumulate
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from armstream.formats.snapshots import UNKNOWN, Snapshot
from armstream.formats.stored import pack, unpack
from armstream.model.model import Model
from armstream.stats import estimate
from armstream.stats.ledger import DELAY_EDGES, Ledger
from armstream.stats.lift import Lift
from armstream.stats.report import report
from armstream_schemas import ArmstreamError, Experiment
from armstream_schemas.events import Status as OutcomeStatus
from armstream_schemas.stored_experiment import lineage_of

_PERCENTILES = (50, 90, 99)


class ArmStatus(Struct):
    """`mean_reward` is over usable rewards, clipped to the range, those of warm starts included."""

    name: str
    pulls: int
    outcomes: int
    reward_sum: float
    mean_reward: float | None
    share: float
    # Whether the experiment still lists it and it is in date.
    eligible: bool
    # With features, the best arm depends on the context, so `best_for` takes its place.
    chance_best: float | None = None
    best_for: float | None = None


class Regret(Struct):
    """The estimate's interval is from its 5% to its 95% point."""

    estimable: bool
    estimate: float | None
    lower: float | None
    upper: float | None
    bound: float | None
    pseudo: float | None
    raw: float | None


class Join(Struct):
    """`delay_ms` has percentiles of the time from a decision to its first reward."""

    pending: int
    rewarded: int
    defaulted: int
    not_shown: int
    unmatched: int
    late: int
    clipped: int
    dead_letters: dict[str, int]
    window_ms: int
    delay_ms: dict[str, int]


class Status(Struct):
    """`updated` is the time of the learner's last snapshot, if it has made one in this epoch."""

    name: str
    policy: str
    epoch: int
    paused: bool
    holdout: float
    model: int
    updated: int | None
    decisions: int
    outcomes: int
    warm_start_rows: int
    arms: list[ArmStatus]
    regret: Regret
    lift: Lift | None
    join: Join
    splits: list[str]
    # Why the stored model cannot be opened. The figures are then those of an empty one.
    unreadable: str | None = None


def status_of(name: str, experiment: Experiment, snapshot: Snapshot | None, now: int) -> Status:
    lineage = lineage_of(experiment)
    unreadable = None
    if snapshot and snapshot.lineage in (lineage, UNKNOWN):
        try:
            return _status(name, experiment, snapshot, now)
        except ArmstreamError as error:
            unreadable = str(error)
    empty = Snapshot(lineage, 0, 0, 0, {}, Model(experiment).dump(), pack(Ledger()))
    return replace(_status(name, experiment, empty, now), unreadable=unreadable)


def _status(name: str, experiment: Experiment, snapshot: Snapshot, now: int) -> Status:
    ledger, model = unpack(snapshot.ledger, Ledger), Model(experiment, snapshot.model)
    figures = report(name, experiment, snapshot)
    outcomes = sum(ledger.statuses.values())
    return Status(
        name=name,
        policy=experiment.policy_name,
        epoch=experiment.epoch,
        paused=experiment.paused,
        holdout=experiment.holdout,
        model=snapshot.version,
        updated=snapshot.time or None,
        decisions=ledger.decisions,
        outcomes=outcomes,
        warm_start_rows=ledger.taught_rows,
        arms=_arms([arm.name for arm in figures.arms], experiment, ledger, model, now),
        regret=Regret(
            estimate.can_estimate(ledger, experiment),
            figures.regret_estimate,
            figures.regret_estimate_lower,
            figures.regret_estimate_upper,
            figures.regret_bound,
            figures.pseudo_regret,
            figures.raw_regret,
        ),
        lift=ledger.holdout.lift(experiment) if ledger.holdout else None,
        join=Join(
            pending=max(ledger.decisions - outcomes, 0),
            **{kind: ledger.statuses.get(kind, 0) for kind in get_args(OutcomeStatus)},
            unmatched=ledger.dead_letters.get("unmatched", 0),
            late=ledger.dead_letters.get("late", 0),
            clipped=ledger.clipped,
            dead_letters=ledger.dead_letters,
            window_ms=experiment.reward.window_ms,
            delay_ms=delay_percentiles(ledger.delays),
        ),
        splits=model.describe(),
    )


def _arms(
    names: list[str], experiment: Experiment, ledger: Ledger, model: Model, now: int
) -> list[ArmStatus]:
    eligible = [""] if experiment.actions else model.available(now)
    arms = {}
    for name in names:
        totals = ledger.arm(name)
        arms[name] = ArmStatus(
            name,
            totals.pulls,
            totals.outcomes,
            totals.reward_sum,
            mean_reward=totals.mean(experiment),
            share=totals.pulls / max(ledger.decisions, 1),
            eligible=name in eligible,
        )
    if experiment.actions or not eligible:
        return list(arms.values())
    if not experiment.features:
        chances = estimate.chances_of_being_best([ledger.arm(name) for name in eligible])
        for name, chance in zip(eligible, chances, strict=True):
            arms[name].chance_best = chance
    elif ledger.sample.seen:
        shares = estimate.shares_where_best(ledger, experiment, model, now)
        for name, share in zip(experiment.arm_names, shares, strict=True):
            arms[name].best_for = share
    return list(arms.values())


def delay_percentiles(delays: dict[int, int]) -> dict[str, int]:
    """Each is the middle of its bin, and so within a tenth of the truth."""
    bins = sorted(delays)
    so_far = list(accumulate(delays[at] for at in bins))
    edges = [0, *DELAY_EDGES, DELAY_EDGES[-1] + 1]
    found = {}
    for percent in _PERCENTILES if bins else ():
        at = next(at for at, n in zip(bins, so_far, strict=True) if 100 * n >= percent * so_far[-1])
        found[f"p{percent}"] = (edges[at] + edges[at + 1] - 1) // 2
    return found
