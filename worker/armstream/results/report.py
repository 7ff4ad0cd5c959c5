"""The figures that /metrics and `status` show for an experiment, in the user's reward units."""

from msgspec import Struct

from armstream.formats.snapshots import Snapshot
from armstream.formats.updates import Fates
from armstream.results import estimate
from armstream.results.books.arm_totals import ArmTotals, summed
from armstream.results.books.ledger import OTHER_ARMS, Ledger, is_one_choice
from armstream.results.bounds import regret_bound
from armstream.results.figures import winner_name
from armstream.results.metrics import MetricStatus, metrics_of
from armstream.results.results import Results
from armstream.results.standings import Claim, standings_of
from armstream.results.winner import leader_of
from armstream_schemas import Experiment


class ArmReport(Struct):
    """With continuous arms, or `arms: any`, there is one, named ""."""

    name: str
    pulls: int
    outcomes: int
    reward_sum: float
    # As `status` shows it.
    mean_reward: float | None = None


class Report(Struct):
    """A field is None where its metric is absent. After a conclusion, totals and regret go on."""

    experiment: str
    model: int
    # When the snapshot was made, in Unix ms.
    time: int
    # The experiment's arms in its own order, then those that were removed.
    arms: list[ArmReport]
    clipped_rewards: int
    pseudo_regret: float | None = None
    raw_regret: float | None = None
    regret_estimate: float | None = None
    regret_estimate_lower: float | None = None
    regret_estimate_upper: float | None = None
    regret_bound: float | None = None
    lift: float | None = None
    lift_lower: float | None = None
    lift_upper: float | None = None
    fates: Fates = {}
    lift_verdict: int | None = None
    # The arm that the evidence names, and what it shows of it.
    winner: tuple[str, Claim] | None = None
    metrics: list[MetricStatus] = []
    # Whether each guard has stopped the experiment.
    guards: dict[str, bool] = {}
    rollout: float = 1.0
    excluded: int = 0
    voided: int = 0


def report(name: str, experiment: Experiment, snapshot: Snapshot) -> Report:
    """From a snapshot of the experiment's lineage. Raises ArmstreamError if it is unreadable."""
    return report_of(name, Results(experiment, snapshot), snapshot)


def report_of(name: str, results: Results, snapshot: Snapshot) -> Report:
    """For a caller that has opened the snapshot already."""
    result = _totals(name, results, snapshot)
    # A model that cannot be opened is an error even where no figure needs it.
    _ = results.model
    leader = leader_of(results, results.time)
    if leader.winner and leader.claim:
        result.winner = winner_name(leader.winner), leader.claim
    _add_estimates(result, results)
    return result


def quick_report(
    name: str, experiment: Experiment, snapshot: Snapshot, earlier: Report | None
) -> Report:
    """Like `report`, but its slow parts, the regret estimates and the winner, are `earlier`'s."""
    result = _totals(name, Results(experiment, snapshot), snapshot)
    if earlier:
        result.regret_estimate = earlier.regret_estimate
        result.regret_estimate_lower = earlier.regret_estimate_lower
        result.regret_estimate_upper = earlier.regret_estimate_upper
        result.regret_bound = earlier.regret_bound
        result.winner = earlier.winner
    return result


def _labelled(ledger: Ledger, experiment: Experiment) -> dict[str, ArmTotals]:
    """Anyone can send a new name under `arms: any`, and each would be a series of its own."""
    if experiment.any_arms:
        return {OTHER_ARMS: summed(ledger.arms.values())}
    return {arm: ledger.arm(arm) for arm in [*experiment.arm_names, *ledger.arms]}


def _totals(name: str, results: Results, snapshot: Snapshot) -> Report:
    ledger, experiment = results.ledger, results.experiment
    live = _labelled(results.live, experiment)
    stood = live if ledger is results.live else _labelled(ledger, experiment)
    means = {arm: totals.mean(experiment) for arm, totals in (live | stood).items()}
    if standings := standings_of(results, results.time):
        means |= {
            arm: mean.value for arm, mean in standings.means(experiment.reward.bounds).items()
        }
    result = Report(
        name,
        snapshot.version,
        snapshot.time,
        [
            ArmReport(arm, of.pulls, of.outcomes, of.reward_sum, means[arm])
            for arm, of in live.items()
        ],
        results.live.clipped,
        pseudo_regret=results.live.pseudo_regret if results.live.truths else None,
        raw_regret=results.live.raw_regret,
        fates=results.live.fates,
        rollout=experiment.rollout,
        excluded=results.live.excluded,
        voided=results.live.voided,
        metrics=metrics_of(results, live),
        guards=dict.fromkeys(experiment.guards, False)
        | {stop.metric: True for stop in experiment.stops},
    )
    if lift := results.lift:
        result.lift_verdict = lift.verdict
        result.lift, result.lift_lower, result.lift_upper = lift.value, lift.lower, lift.upper
    return result


def _add_estimates(result: Report, results: Results) -> None:
    ledger, experiment = results.ledger, results.experiment
    low, high = experiment.reward.bounds
    if found := estimate.regret_of(results):
        result.regret_estimate, result.regret_estimate_lower, result.regret_estimate_upper = (
            regret and (high - low) * regret for regret in found
        )
    if results.live.tally or not is_one_choice(experiment):
        return
    live = [ledger.arm(name) for name in experiment.arm_names]
    means = [arm.total / arm.count for arm in live if arm.count]
    if (bound := regret_bound(experiment, ledger.decisions, means)) is not None:
        result.regret_bound = (high - low) * bound
