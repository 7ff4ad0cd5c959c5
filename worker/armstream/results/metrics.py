"""Each metric's mean for each arm, its lift over the holdout, and what to say of them."""

from collections.abc import Collection, Iterator
from typing import Literal

from msgspec import Struct

from armstream.results.books.comparison import Difference
from armstream.results.books.ledger import OTHER_ARMS, Ledger
from armstream.results.books.metric_totals import MetricTotals, summed_metric
from armstream.results.figures import figure
from armstream.results.results import Results
from armstream_schemas.experiment_parts import Stop

# Two arms are compared once, when an experiment is concluded, and not after every batch.
_STANDARD_ERRORS = 3
_LEAST_VALUES = 30


class ArmMetric(Struct):
    """`sum` is over all outcomes, and `mean` over the `count` that were shown and have a value."""

    mean: float | None
    count: int
    sum: float


class MetricStatus(Struct):
    """One metric. `verdict` is "better" or "worse" once its lift's interval leaves out zero."""

    name: str
    weight: float
    better: Literal["higher", "lower"]
    guard: float | None
    arms: dict[str, ArmMetric]
    lift: Difference | None
    verdict: Literal["better", "worse"] | None


def metrics_of(results: Results, arms: Collection[str]) -> list[MetricStatus]:
    """For these arms. If OTHER_ARMS is among them, it stands for all that are not."""
    experiment, holdout, found = results.experiment, results.ledger.holdout, []
    compared = holdout.metrics if holdout and holdout.describes(experiment) else {}
    for name, metric in experiment.metrics.items():
        stood, live = (_by_arm(ledger, name, arms) for ledger in (results.ledger, results.live))
        by_arm = {arm: ArmMetric(stood[arm].mean, stood[arm].count, live[arm].sent) for arm in arms}
        lift = compared[name].difference() if name in compared else None
        status = MetricStatus(name, metric.weight, metric.better, metric.guard, by_arm, lift, None)
        if lift and lift.sign:
            status.verdict = "better" if (lift.sign > 0) == (metric.better == "higher") else "worse"
        found.append(status)
    return found


def _by_arm(ledger: Ledger, metric: str, arms: Collection[str]) -> dict[str, MetricTotals]:
    known = ledger.metrics.get(metric, {})
    found = {arm: known.get(arm) or MetricTotals() for arm in arms}
    if OTHER_ARMS in found:
        others = (totals for arm, totals in known.items() if arm == OTHER_ARMS or arm not in found)
        found[OTHER_ARMS] = summed_metric(others)
    return found


def stop_words(stop: Stop) -> str:
    """The evidence on which a guard stopped its experiment."""
    return (
        f"The mean was {figure(stop.policy_mean)}, against {figure(stop.holdout_mean)} in the "
        f"holdout, which is surely worse by more than {stop.guard:g}."
    )


def worse_metrics(results: Results, winner: str | None) -> Iterator[str]:
    """A sentence for each metric that is surely worse than the holdout's or the baseline's."""
    baseline = results.experiment.baseline_arm
    for metric in metrics_of(results, ()):
        if metric.lift and metric.verdict == "worse":
            means = metric.lift.policy_mean, metric.lift.holdout_mean
            yield "{} is surely worse than in the holdout: {} against {}".format(
                metric.name, *map(figure, means)
            )
        elif winner and baseline:
            won, base = (
                _by_arm(results.ledger, metric.name, [arm])[arm] for arm in (winner, baseline)
            )
            if _is_above(*((base, won) if metric.better == "higher" else (won, base))):
                yield (
                    f"{metric.name} has been clearly worse with {winner!r} than with the baseline: "
                    f"{figure(won.mean)} against {figure(base.mean)}"
                )


def _is_above(one: MetricTotals, other: MetricTotals) -> bool:
    """Both are given the larger variance, as a seldom played arm may have met no rare event."""
    if min(one.count, other.count) < _LEAST_VALUES:
        return False
    means = [arm.total / arm.count for arm in (one, other)]
    variance = max(arm.squares / arm.count - (arm.total / arm.count) ** 2 for arm in (one, other))
    # Rounding alone parts the means of a constant.
    variance = max(variance, 1e-12 * means[0] ** 2)
    error: float = (variance * (1 / one.count + 1 / other.count)) ** 0.5
    return means[0] - means[1] > _STANDARD_ERRORS * error
