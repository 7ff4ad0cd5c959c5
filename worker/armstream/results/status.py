"""All that `armstream status` says of an experiment: its report, and what is too dear to scrape."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from armstream.formats.experiments import lineage_of
from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack
from armstream.results import estimate
from armstream.results.books.arm_totals import ArmTotals, summed
from armstream.results.books.ledger import OTHER_ARMS, Ledger
from armstream.results.books.lift import Lift
from armstream.results.changes import ChangeStatus, changes_of
from armstream.results.health import (
    IgnoredInput,
    Join,
    SourceStatus,
    ignored_of,
    join_of,
    sources_of,
)
from armstream.results.limits import LimitStatus, limits_of
from armstream.results.metrics import MetricStatus, metrics_of
from armstream.results.predictions import in_date
from armstream.results.problems import Problem, cannot_open, problems_of
from armstream.results.report import Report, report_of
from armstream.results.results import Results
from armstream.results.standings import standings_of
from armstream.results.verdict import Verdict, verdict_of
from armstream.results.winner import chances_at_earlier_conclusion
from armstream_schemas import ArmstreamError, Experiment
from armstream_schemas.experiment import Conclusion
from armstream_schemas.experiment_parts import Stop, Void

# Under `arms: any`, so many arms are shown by name, and the rest together.
NAMED_ARMS = 20
# The busiest arms may all be gone, so this many places are kept for arms that are still on offer.
_NAMED_ON_OFFER = 10


class ArmStatus(Struct):
    """`mean_reward` is clipped to the range. Where arms are compared, it is from `Standings`."""

    name: str
    pulls: int
    outcomes: int
    reward_sum: float
    mean_reward: float | None
    share: float
    # Whether the experiment still lists it and it is in date; under `arms: any`, is not gone.
    eligible: bool
    # With features, the best arm depends on the context, so `best_for` takes its place.
    chance_best: float | None = None
    best_for: float | None = None
    # The interval of `mean_reward`.
    lower: float | None = None
    upper: float | None = None
    is_compared: bool = False


class Regret(Struct):
    """The estimate's interval is from its 5% to its 95% point."""

    estimate: float | None
    lower: float | None
    upper: float | None
    bound: float | None
    pseudo: float | None
    raw: float | None
    # If the estimate leaves out the first decisions, which an older release made: when it begins.
    since: int | None = None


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
    verdict: Verdict
    join: Join
    splits: list[str]
    # Why the stored model cannot be opened. The figures are then those of an empty one.
    unreadable: str | None = None
    # With this, `arms`, `lift`, `verdict` and `splits` are as they stood at its time.
    concluded: Conclusion | None = None
    sources: list[SourceStatus] = []
    ignored: list[IgnoredInput] = []
    problems: list[Problem] = []
    metrics: list[MetricStatus] = []
    limits: list[LimitStatus] = []
    # The guards that have stopped it. With any, `paused` is true.
    stops: tuple[Stop, ...] = ()
    rollout: float = 1.0
    # The decisions for units outside the rollout. Only their rewards' fates are counted elsewhere.
    excluded: int = 0
    changes: list[ChangeStatus] = []
    # The outcomes of these periods are in no other figure, and nor are their decisions.
    voided: list[Void] = []
    voided_outcomes: int = 0
    # When the model was last taught again from the outcomes.
    relearned: int | None = None


def status_of(
    name: str,
    experiment: Experiment,
    snapshot: Snapshot | None,
    now: int,
    sources: Iterable[str] = (),
) -> Status:
    """`sources` are those that feed it now. Any other that it has read from is shown too."""
    return examine(name, experiment, snapshot, now, sources)[0]


def examine(
    name: str, experiment: Experiment, snapshot: Snapshot | None, now: int, sources: Iterable[str]
) -> tuple[Status, Results, Report]:
    """The status, and what it was made from."""

    def of(snapshot: Snapshot) -> tuple[Status, Results, Report]:
        results = Results(experiment, snapshot)
        figures = report_of(name, results, snapshot)
        return _status(results, figures, now, sources), results, figures

    unreadable = None
    try:
        return of(in_force(experiment, snapshot))
    except ArmstreamError as error:
        unreadable = str(error)
    status, results, figures = of(in_force(experiment, None))
    return (
        replace(status, unreadable=unreadable, problems=[cannot_open(unreadable)]),
        results,
        figures,
    )


def in_force(experiment: Experiment, snapshot: Snapshot | None) -> Snapshot:
    """The snapshot, or an empty one if there has been none since the last reset."""
    lineage = lineage_of(experiment)
    if snapshot and snapshot.is_of(lineage):
        return snapshot
    return Snapshot(lineage, 0, 0, 0, {}, b"", pack(Ledger()))


def _status(results: Results, figures: Report, now: int, sources: Iterable[str]) -> Status:
    experiment, live, model = results.experiment, results.live, results.model
    return Status(
        name=figures.experiment,
        policy=experiment.policy_name,
        epoch=experiment.epoch,
        paused=experiment.is_paused,
        holdout=experiment.holdout,
        rollout=experiment.rollout,
        excluded=live.excluded,
        voided=experiment.voided,
        voided_outcomes=live.voided,
        relearned=experiment.relearned or None,
        model=figures.model,
        updated=figures.time or None,
        decisions=live.decisions,
        outcomes=sum(live.statuses.values()),
        warm_start_rows=live.taught_rows,
        arms=_arms(results, results.time if experiment.concluded else now),
        regret=Regret(
            figures.regret_estimate,
            figures.regret_estimate_lower,
            figures.regret_estimate_upper,
            figures.regret_bound,
            figures.pseudo_regret,
            figures.raw_regret,
            live.tally.since if live.tally else None,
        ),
        lift=results.lift,
        verdict=verdict_of(results, now),
        join=join_of(live, experiment),
        splits=model.describe(),
        concluded=experiment.concluded,
        metrics=metrics_of(results, _shown_arms(results)),
        stops=experiment.stops,
        limits=limits_of(experiment, results.spends, now),
        sources=sources_of(live, sources),
        changes=changes_of(results, now),
        ignored=ignored_of(live, experiment),
        problems=problems_of(results, sources, now),
    )


def _shown_arms(results: Results) -> dict[str, ArmTotals]:
    experiment, ledger = results.experiment, results.ledger
    if not experiment.any_arms:
        return {name: ledger.arm(name) for name in [*experiment.arm_names, *ledger.arms]}
    named = [name for name in ledger.busiest() if name != OTHER_ARMS]
    on_offer = [name for name in named if name not in results.gone]
    chosen = list(dict.fromkeys(on_offer[:_NAMED_ON_OFFER] + named))[:NAMED_ARMS]
    shown = {name: ledger.arms[name] for name in sorted(chosen, key=named.index)}
    others = [arm for name, arm in ledger.arms.items() if name not in shown]
    return shown | ({OTHER_ARMS: summed(others)} if others else {})


def _arms(results: Results, now: int) -> list[ArmStatus]:
    experiment, ledger = results.experiment, results.ledger
    shown = _shown_arms(results)
    eligible = dict.fromkeys(in_date(experiment, now) if experiment.arm_names else shown)
    pulls = max(sum(arm.pulls for arm in shown.values()), ledger.decisions, 1)
    standings = standings_of(results, now)
    means = standings.means(experiment.reward.bounds) if standings else {}
    chances = chances_at_earlier_conclusion(results)
    best_for: dict[str, float] = {}
    if experiment.features or experiment.needs_offers:
        if eligible and ledger.sample.seen and not experiment.actions:
            best_for = dict.fromkeys(experiment.arm_names, 0.0)
            best_for |= estimate.shares_where_best(results)
    elif standings:
        chances = standings.chances()
    arms = []
    for name, totals in shown.items():
        plain = totals.mean(experiment), *(totals.interval(experiment) or (None, None))
        mean, lower, upper = means.get(name, plain)
        arms.append(
            ArmStatus(
                name,
                totals.pulls,
                totals.outcomes,
                totals.reward_sum,
                mean,
                totals.pulls / pulls,
                name in eligible and name not in results.gone,
                chances.get(name),
                best_for.get(name),
                lower,
                upper,
                is_compared=name in means,
            )
        )
    return arms
