"""Are the workers keeping up, and do rewards find their decisions?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

from deploy.dashboards.parts import JOB, board, graph


def _gauge(metric: str, by: str = "slot") -> str:
    """With max, because two workers may export a slot's gauges for a moment while it moves."""
    return f"max by ({by}) (armstream_{metric}{{{JOB}}})"


def _rate(metric: str, by: str) -> str:
    return f"sum by ({by}) (rate(armstream_{metric}{{{JOB}}}[$__rate_interval]))"


def _growth(metric: str, by: str) -> str:
    """The rate of a ledger's total, which is a gauge that moves from worker to worker."""
    return f"clamp_min(deriv(({_gauge(metric, by)})[$__rate_interval:5s]), 0)"


def _percentiles(metric: str) -> dict[str, str]:
    buckets = _rate(f"{metric}_bucket", "le")
    return {f"p{at}": f"histogram_quantile({at / 100}, {buckets})" for at in (50, 90, 99)}


_MODEL_AGE = f"min by (experiment) (armstream_model_age_seconds{{{JOB}}})"
_GUARD_STOPS = _gauge("guard_stopped", "experiment, metric")
_UNREADABLE_MODELS = _gauge("model_unreadable", "experiment")
_FATES = _growth("source_records", "experiment, source, fate")
_ANSWER_TIMES = _rate("server_request_seconds_bucket", "route, le")

_ROWS = {
    "Experiments to look at": [
        graph(
            "Problems by experiment",
            "A line is at 1 while `armstream status` warns of it, for 20 at most. The Regret"
            " dashboard says each in words. Empty while all is well.",
            "short",
            {"{{experiment}}: {{cause}}": f"topk(20, {_gauge('problem', 'experiment, cause')})"},
        ),
        graph(
            "Stopped experiments",
            "A line is at 1 while a guard has stopped an experiment, or a worker cannot open its"
            " model, for 20 of each at most. Empty while all is well.",
            "short",
            {
                "{{experiment}}: guard on {{metric}}": f"topk(20, {_GUARD_STOPS} > 0)",
                "{{experiment}}: unreadable model": f"topk(20, {_UNREADABLE_MODELS})",
            },
        ),
        graph(
            "Rollouts under way",
            "The share of units that take part, for 20 of the experiments where it is below 100%.",
            "percentunit",
            {"{{experiment}}": f"topk(20, {_gauge('rollout', 'experiment')})"},
        ),
    ],
    "Throughput and latency": [
        graph(
            "Decisions",
            "Committed decisions a second, for the 20 busiest experiments.",
            "ops",
            {"{{experiment}}": f"topk(20, {_rate('decisions_total', 'experiment')})"},
        ),
        graph(
            "Decision latency",
            "From a context's timestamp to the commit of its decision.",
            "s",
            _percentiles("decision_latency_seconds"),
        ),
        graph(
            "Commit time",
            "Time to write and commit a transaction. It rises when the brokers are slow.",
            "s",
            _percentiles("commit_seconds"),
        ),
    ],
    "Backlog": [
        graph(
            "Lag",
            "Offsets not yet read, over all slots.",
            "short",
            {"{{topic}}": f"sum by (topic) ({_gauge('input_lag', 'slot, topic')})"},
        ),
        graph(
            "Pending",
            "Decisions whose window is open, rewards that came ahead of their decision, and the"
            " number of slots that have paused their contexts at the cap.",
            "short",
            {
                "decisions": f"sum({_gauge('pending_decisions')})",
                "decisions in the fullest slot": f"max({_gauge('pending_decisions')})",
                "waiting rewards": f"sum({_gauge('waiting_rewards')})",
                "paused slots": f"sum({_gauge('contexts_paused')})",
            },
        ),
        graph(
            "Watermark age",
            "How late windows close. One slot that is behind on rewards holds back all of them.",
            "s",
            {"slot {{slot}}": _gauge("watermark_age_seconds")},
        ),
    ],
    "Joins": [
        graph(
            "Outcomes",
            "Windows closed a second: with a reward, with the default, or not shown.",
            "ops",
            {"{{status}}": _rate("outcomes_total", "status")},
        ),
        graph(
            "Reward delay",
            "From a decision to its first reward. A p99 near the window means it is too short.",
            "s",
            _percentiles("reward_delay_seconds"),
        ),
        graph(
            "Model age",
            "Time since the learner's last snapshot, for the 20 oldest. It also grows when an"
            " experiment is idle.",
            "s",
            {"{{experiment}}": f"topk(20, {_MODEL_AGE})"},
        ),
    ],
    "Sources": [
        graph(
            "Rewards as they join",
            "Rewards a second that joined a decision, long before its window closes, for the 20"
            " busiest experiments.",
            "ops",
            {"{{experiment}}": f"topk(20, {_growth('rewards_joined', 'experiment')})"},
        ),
        graph(
            "What became of each source's records",
            "Records a second, counted once for each experiment that the source feeds.",
            "ops",
            {"{{source}} {{fate}}": f"sum by (source, fate) ({_FATES})"},
        ),
        graph(
            "Source lag",
            "Offsets not yet read, and 1 while a worker cannot read the source. Its experiments'"
            " windows wait for it.",
            "short",
            {
                "{{source}}": _gauge("source_lag", "source"),
                "{{source}} is stuck": _gauge("source_stuck", "source"),
            },
        ),
    ],
    "Input to look at": [
        graph(
            "Dead letters",
            "Records a second that could not be used. `armstream status` shows the latest.",
            "ops",
            {"{{reason}}": _rate("dead_letters_total", "reason")},
        ),
        graph(
            "Duplicates and relays",
            "Records a second that came twice, or that cost a hop because of their key.",
            "ops",
            {
                "duplicate {{topic}}": _rate("duplicates_total", "topic"),
                "relayed {{topic}}": _rate("relayed_total", "topic"),
            },
        ),
        graph(
            "Unreadable features",
            "Values a second that had the wrong type and were treated as missing.",
            "ops",
            {"{{experiment}}": f"topk(20, {_rate('unreadable_features_total', 'experiment')})"},
        ),
    ],
    "Slots and restores": [
        graph(
            "Slots",
            "The slots that each worker owns.",
            "short",
            {"{{instance}} {{state}}": _gauge("slots", "instance, state")},
        ),
        graph(
            "Restores",
            "Restores in the last 5 minutes. Expect them only when workers start or stop.",
            "short",
            {"{{instance}}": f"increase(armstream_restores_total{{{JOB}}}[5m])"},
        ),
        graph(
            "Restore time",
            "How long each slot's last restore took. It makes no decisions meanwhile.",
            "s",
            {"slot {{slot}}": _gauge("restore_seconds")},
        ),
    ],
    "HTTP servers": [
        graph(
            "Requests",
            "Requests a second to `armstream serve`, and the events that it had to drop.",
            "ops",
            {
                "{{route}} {{status}}": _rate("server_requests_total", "route, status"),
                "dropped by {{instance}}": _rate("server_dropped_total", "instance"),
            },
        ),
        graph(
            "Time to answer",
            "The 99th percentile. Rewards, and decisions that take the round trip, wait for Kafka.",
            "s",
            {"{{route}}": f"histogram_quantile(0.99, {_ANSWER_TIMES})"},
        ),
        graph(
            "Server model age",
            "Time since each server last knew its models to be current. It grows while Kafka is"
            " out of reach.",
            "s",
            {"{{instance}}": _gauge("server_model_age_seconds", "instance")},
        ),
    ],
}


def operations() -> Dashboard:
    dashboard = board(
        "Operations", "Problems, throughput, latency, backlog, joins, sources, restores and HTTP."
    )
    for title, panels in _ROWS.items():
        dashboard.with_row(Row(title))
        for panel in panels:
            dashboard.with_panel(panel)
    return dashboard
