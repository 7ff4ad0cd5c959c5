"""An experiment's metrics, as `armstream status` prints them."""

from armstream.cli.terminal import output
from armstream.results.figures import figure, with_interval
from armstream.results.metrics import MetricStatus
from armstream.results.status import Status

# So many metrics go beside each other in one table.
_COLUMNS = 6
_VERDICTS = {"better": "better", "worse": "WORSE", None: "no clear difference yet"}


def show_metrics(status: Status) -> None:
    for start in range(0, len(status.metrics), _COLUMNS):
        metrics = status.metrics[start : start + _COLUMNS]
        rows = [
            [
                arm.name or ("(other arms)" if len(status.arms) > 1 else "(all)"),
                *(figure(metric.arms[arm.name].mean) for metric in metrics),
            ]
            for arm in status.arms
        ]
        output.print_table(["mean of", *(metric.name for metric in metrics)], rows)
        output.say()
    if status.metrics and status.holdout:
        heads = ["metric", "policy", "holdout", "lift (95% interval)", "verdict", "guard"]
        output.print_table(heads, list(map(_against_holdout, status.metrics)))
        output.say()


def _against_holdout(metric: MetricStatus) -> list[str]:
    guard = "-" if metric.guard is None else f"{metric.guard:g}"
    if (lift := metric.lift) is None:
        return [metric.name, "-", "-", "-", "too early", guard]
    return [
        metric.name,
        figure(lift.policy_mean),
        figure(lift.holdout_mean),
        with_interval(lift.value, lift.lower, lift.upper),
        "too early" if lift.lower is None and lift.value else _VERDICTS[metric.verdict],
        guard,
    ]
