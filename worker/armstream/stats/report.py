"""The figures that /metrics and `status` show for an experiment, in the user's reward units."""

from msgspec import Struct

from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import unpack
from armstream.model.model import Model
from armstream.model.offer_model import open_model
from armstream.stats import estimate
from armstream.stats.bounds import regret_bound
from armstream.stats.ledger import Ledger
from armstream_schemas import Experiment


class ArmReport(Struct):
    """With continuous arms there is one, named ""."""

    name: str
    pulls: int
    outcomes: int
    reward_sum: float
    # Over usable rewards, clipped to the range, those of warm starts included.
    mean_reward: float | None = None


class Report(Struct):
    """A field is None where its metric is absent."""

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


def report(name: str, experiment: Experiment, snapshot: Snapshot) -> Report:
    """From a snapshot of the experiment's lineage. Raises ArmstreamError if it is unreadable."""
    ledger, model = unpack(snapshot.ledger, Ledger), open_model(experiment, snapshot.model)
    result = _totals(name, experiment, snapshot, ledger)
    if isinstance(model, Model) and estimate.can_estimate(ledger, experiment):
        _add_estimates(result, ledger, experiment, model)
    return result


def quick_report(
    name: str, experiment: Experiment, snapshot: Snapshot, earlier: Report | None
) -> Report:
    """Like `report`, but the regret estimates, which take most of its time, are `earlier`'s."""
    result = _totals(name, experiment, snapshot, unpack(snapshot.ledger, Ledger))
    if earlier:
        result.regret_estimate = earlier.regret_estimate
        result.regret_estimate_lower = earlier.regret_estimate_lower
        result.regret_estimate_upper = earlier.regret_estimate_upper
        result.regret_bound = earlier.regret_bound
    return result


def _totals(name: str, experiment: Experiment, snapshot: Snapshot, ledger: Ledger) -> Report:
    totals = {arm: ledger.arm(arm) for arm in [*experiment.arm_names, *ledger.arms]}
    result = Report(
        name,
        snapshot.version,
        snapshot.time,
        [
            ArmReport(arm, of.pulls, of.outcomes, of.reward_sum, of.mean(experiment))
            for arm, of in totals.items()
        ],
        ledger.clipped,
        pseudo_regret=ledger.pseudo_regret if ledger.truths else None,
        raw_regret=ledger.raw_regret,
    )
    if ledger.holdout and (lift := ledger.holdout.lift(experiment)):
        result.lift, result.lift_lower, result.lift_upper = lift.value, lift.lower, lift.upper
    return result


def _add_estimates(result: Report, ledger: Ledger, experiment: Experiment, model: Model) -> None:
    low, high = experiment.reward.bounds
    if experiment.features or experiment.actions:
        if ledger.sample.seen:
            regret = estimate.regret_with_context(ledger, experiment, model, result.time)
            result.regret_estimate = (high - low) * regret
        return
    if points := estimate.regret_without_context(ledger, experiment, result.time):
        result.regret_estimate_lower, result.regret_estimate, result.regret_estimate_upper = (
            (high - low) * regret for regret in points
        )
    live = [ledger.arm(name) for name in experiment.arm_names]
    means = [arm.total / arm.count for arm in live if arm.count]
    if (bound := regret_bound(experiment, ledger.decisions, means)) is not None:
        result.regret_bound = (high - low) * bound
