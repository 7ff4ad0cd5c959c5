"""Is the bandit learning, and does it pay?

The gauges here come from a learner's ledger. Two workers may export it for a moment while the
learner moves, so their queries take the max over workers, never the sum.
"""

from grafana_foundation_sdk.builders import common, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from grafana_foundation_sdk.models.common import StackingMode

from deploy.dashboards.parts import JOB, band, board, choice, graph, restyle

# A name may hold quotes, which Grafana escapes only when asked.
_CHOSEN = JOB + ", experiment=${experiment:doublequote}"
_PSEUDO = 'kind="pseudo"'
_MOST_LINES = 20


def regret() -> Dashboard:
    return (
        board("Regret", "What each experiment has lost by not always playing its best arm.")
        .with_variable(choice("experiment", "Experiment", f"armstream_arm_pulls{{{JOB}}}"))
        .with_row(Row("The chosen experiment"))
        .with_panel(_cumulative().span(12).height(10))
        .with_panel(_rate().span(12).height(10))
        .with_panel(_shares())
        .with_panel(_means())
        .with_panel(_lift())
        .with_panel(_verdict().span(24).height(5))
        .with_row(Row("Its problems and rollout"))
        .with_panel(_problems().span(24))
        .with_panel(_rollout().span(12))
        .with_panel(_left_out().span(12))
        .with_row(Row("Its metrics and guards"))
        .with_panel(_metric_means())
        .with_panel(_metric_lifts())
        .with_panel(_guards())
        .with_panel(_limits().span(24))
        .with_panel(_changes().span(24))
        .with_row(Row("Experiments side by side"))
        .with_panel(_side_by_side("True regret", _true_regret(JOB)))
        .with_panel(_side_by_side("Estimated regret", _level("regret_estimate", JOB)))
        .with_panel(_side_by_side("Mean reward", _mean_of_all_arms()))
    )


def _level(metric: str, labels: str = _CHOSEN, by: str = "experiment") -> str:
    return f"max by ({by}) (armstream_{metric}{{{labels}}})"


def _true_regret(labels: str) -> str:
    """It only grows, so its highest recent value outvotes a worker that wakes with an old one."""
    recent = f"armstream_regret{{{labels}, {_PSEUDO}}}[$__rate_interval]"
    return f"max by (experiment) (max_over_time({recent}))"


def _slope(metric: str, labels: str = _CHOSEN, by: str = "experiment") -> str:
    return f"max by ({by}) (deriv(armstream_{metric}{{{labels}}}[$__rate_interval]))"


def _all_arms(query: str) -> str:
    return f"sum by (experiment) ({query})"


def _mean_of_all_arms() -> str:
    """The means that `status` shows, each weighted by its arm's outcomes."""
    means = _level("arm_mean_reward", JOB, "experiment, arm")
    outcomes = _level("arm_outcomes", JOB, "experiment, arm")
    return f"{_all_arms(f'{means} * {outcomes}')} / ({_all_arms(f'{outcomes} and {means}')} > 0)"


def _cumulative() -> timeseries.Panel:
    panel = graph(
        "Cumulative regret",
        "True regret needs rewards that carry truth, as simulated ones do. The estimate needs only"
        " rewards; if it has a 90% interval, it is revised in hindsight and can fall. The bound is"
        " there for the policies that have one, and assumes no delay and no exploration floor.",
        "short",
        {
            "true": _true_regret(_CHOSEN),
            "estimate": _level("regret_estimate"),
            "estimate, 5%": _level("regret_estimate_lower"),
            "estimate, 95%": _level("regret_estimate_upper"),
            "bound": _level("regret_bound"),
        },
    )
    restyle(panel, "bound", {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}})
    return band(panel, "estimate, 5%", "estimate, 95%")


def _rate() -> timeseries.Panel:
    outcomes = f"({_all_arms(_slope('arm_outcomes', by='experiment, arm'))} > 0)"
    return graph(
        "Regret for each outcome",
        "The slope of cumulative regret. It falls while the policy learns, down to what the"
        " exploration floor and the holdout cost.",
        "short",
        {
            "true": f"{_slope('regret', f'{_CHOSEN}, {_PSEUDO}')} / {outcomes}",
            "estimate": f"{_slope('regret_estimate')} / {outcomes}",
        },
    )


def _shares() -> timeseries.Panel:
    pulls = f"clamp_min({_slope('arm_pulls', by='arm')}, 0)"
    panel = graph(
        "Arm shares",
        f"Each arm's share of recent decisions, for the {_MOST_LINES} largest.",
        "percentunit",
        {"{{arm}}": f"topk({_MOST_LINES}, {pulls} / scalar(sum({pulls}) > 0))"},
    )
    return panel.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(60).max(1)


def _means() -> timeseries.Panel:
    outcomes = f"topk({_MOST_LINES}, {_level('arm_outcomes', by='arm')})"
    return graph(
        "Mean reward by arm",
        f"As `armstream status` shows it, for the {_MOST_LINES} arms with the most outcomes. With"
        " items, rankings or arms: any, arms see different contexts, so this does not rank them.",
        "short",
        {"{{arm}}": f"{_level('arm_mean_reward', by='arm')} and {outcomes}"},
    )


def _lift() -> timeseries.Panel:
    panel = graph(
        "Lift over the holdout",
        "Mean reward of a decision, less that of a held-out one, with a 95% interval that stays"
        " valid however often you look. Empty without a holdout.",
        "short",
        {"lift": _level("lift"), "lower": _level("lift_lower"), "upper": _level("lift_upper")},
    )
    return band(panel, "lower", "upper")


def _verdict() -> timeseries.Panel:
    return graph(
        "Verdict",
        "The lift is at 1 for a sure gain, -1 for a sure loss, and 0 if it is unclear or in doubt."
        " An arm is at 1 while it is surely the best, or surely within 5% of it (near_best).",
        "short",
        {"lift": _level("lift_verdict"), "{{arm}}: {{claim}}": _level("winner", by="arm, claim")},
    )


def _problems() -> timeseries.Panel:
    return graph(
        "Problems",
        "A line is at 1 while `armstream status` warns of it. Empty while all is well.",
        "short",
        {"{{cause}}: {{problem}}": _level("problem", by="cause, problem")},
    )


def _rollout() -> timeseries.Panel:
    # A worker exports the share only while it is below 1.
    everyone = f"group by (experiment) (armstream_arm_pulls{{{_CHOSEN}}})"
    return graph(
        "Rollout",
        "The share of units that take part. The rest get the baseline, and are in no result.",
        "percentunit",
        {"taking part": f"{_level('rollout')} or {everyone}"},
    ).max(1)


def _left_out() -> timeseries.Panel:
    return graph(
        "Decisions outside the rollout",
        "Decisions a second. The two lines' ratio follows the rollout, unless a few units make most"
        " of the traffic.",
        "ops",
        {
            "all": f"sum(rate(armstream_decisions_total{{{_CHOSEN}}}[$__rate_interval]))",
            "outside": f"clamp_min({_slope('excluded_decisions')}, 0)",
        },
    )


def _metric_means() -> timeseries.Panel:
    busiest = f"topk({_MOST_LINES}, {_level('arm_outcomes', by='arm')})"
    means = _level("metric_mean", by="metric, arm")
    return graph(
        "Mean of each metric by arm",
        f"For the {_MOST_LINES} arms with the most outcomes. Empty without metrics.",
        "short",
        {"{{metric}}: {{arm}}": f"{means} and on (arm) {busiest}"},
    )


def _metric_lifts() -> timeseries.Panel:
    return graph(
        "Lift of each metric",
        "Its mean for a decision, less the holdout's, with a 95% interval that stays valid however"
        " often you look. Empty without a holdout.",
        "short",
        {
            "{{metric}}": _level("metric_lift", by="metric"),
            "{{metric}}, lower": _level("metric_lift_lower", by="metric"),
            "{{metric}}, upper": _level("metric_lift_upper", by="metric"),
        },
    )


def _guards() -> timeseries.Panel:
    return graph(
        "Guards",
        "A guard is at 1 while it stops the experiment, until `armstream resume`.",
        "short",
        {"{{metric}}": _level("guard_stopped", by="metric")},
    )


def _changes() -> timeseries.Panel:
    return graph(
        "Changes that were noticed",
        "How far a change has moved the mean reward, for as long as it lasts. A line with no arm is"
        " for all arms together. `armstream status` says each in words.",
        "short",
        {"{{arm}} {{kind}}": _level("reward_change", by="arm, kind")},
    )


def _limits() -> timeseries.Panel:
    spent, limit = (_level(name, by="metric") for name in ("limit_spent", "limit"))
    return graph(
        "Spend against each limit",
        "A total climbs towards 100% through each period, and a mean for a decision stays at or"
        " below it. Open decisions count at their expected value. Empty without limits.",
        "percentunit",
        {"{{metric}}": f"{spent} / {limit}"},
    )


def _side_by_side(title: str, query: str) -> timeseries.Panel:
    return graph(
        f"{title} by experiment",
        f"Since its start or reset, in its own reward units. The {_MOST_LINES} largest.",
        "short",
        {"{{experiment}}": f"topk({_MOST_LINES}, {query})"},
    )
