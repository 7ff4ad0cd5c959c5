"""Every metric that the worker exports. The docs' table is generated from this list."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    meaning: str


METRICS: list[Metric] = []


def _declare(
    name: str, kind: Literal["counter", "gauge", "histogram"], labels: str, meaning: str
) -> Metric:
    METRICS.append(Metric(f"armstream_{name}", kind, tuple(labels.split()), meaning))
    return METRICS[-1]


# From committed snapshots: they survive restarts, and only the learner's owner exports them.
REGRET = _declare(
    "regret", "gauge", "experiment kind",
    "True cumulative regret, which only simulated traffic has. `kind` is `pseudo` or `raw`.",
)  # fmt: skip
REGRET_ESTIMATE = _declare(
    "regret_estimate", "gauge", "experiment", "Cumulative regret estimated from rewards alone."
)
REGRET_ESTIMATE_LOWER = _declare(
    "regret_estimate_lower",
    "gauge",
    "experiment",
    "The 5% point of the regret estimate, if it has an interval.",
)
REGRET_ESTIMATE_UPPER = _declare(
    "regret_estimate_upper",
    "gauge",
    "experiment",
    "The 95% point of the regret estimate, if it has an interval.",
)
REGRET_BOUND = _declare(
    "regret_bound", "gauge", "experiment",
    "The bound that theory gives for this policy's regret so far, with no delay and no floor.",
)  # fmt: skip
ARM_PULLS = _declare("arm_pulls", "gauge", "experiment arm", "Decisions for the arm.")
ARM_OUTCOMES = _declare("arm_outcomes", "gauge", "experiment arm", "Outcomes of the arm.")
ARM_REWARD_SUM = _declare(
    "arm_reward_sum", "gauge", "experiment arm", "Sum of the arm's rewards, in your units."
)
ARM_MEAN_REWARD = _declare(
    "arm_mean_reward", "gauge", "experiment arm", "The arm's mean reward, as `status` shows it."
)
CLIPPED_REWARDS = _declare(
    "clipped_rewards", "gauge", "experiment", "Outcomes whose reward was clipped to the range."
)
ROLLOUT = _declare(
    "rollout", "gauge", "experiment", "The share of units that take part, while it is below 1."
)
EXCLUDED_DECISIONS = _declare(
    "excluded_decisions", "gauge", "experiment", "Decisions for units outside the rollout."
)
VOIDED_OUTCOMES = _declare(
    "voided_outcomes", "gauge", "experiment", "Outcomes of voided periods, which no total has."
)
LIFT = _declare(
    "lift",
    "gauge",
    "experiment",
    "Mean reward of a decision outside the holdout, less that of one inside it.",
)
LIFT_LOWER = _declare(
    "lift_lower", "gauge", "experiment", "Lower end of the lift's always-valid 95% interval."
)
LIFT_UPPER = _declare(
    "lift_upper", "gauge", "experiment", "Upper end of the lift's always-valid 95% interval."
)
LIFT_VERDICT = _declare(
    "lift_verdict",
    "gauge",
    "experiment",
    "1 for a sure gain over the holdout, -1 for a sure loss, and 0 if unclear or in doubt.",
)
WINNER = _declare(
    "winner",
    "gauge",
    "experiment arm claim",
    "1 for the arm that the evidence names. `claim` is `best`, or `near_best` for within 5%.",
)
METRIC_MEAN = _declare(
    "metric_mean", "gauge", "experiment metric arm", "The mean of one of your metrics for the arm."
)
METRIC_AMOUNT = _declare(
    "metric_amount",
    "gauge",
    "experiment metric arm",
    "The sum of one of your metrics over all of the arm's outcomes.",
)
METRIC_LIFT = _declare(
    "metric_lift",
    "gauge",
    "experiment metric",
    "The metric's mean for a decision outside the holdout, less its mean inside it.",
)
METRIC_LIFT_LOWER = _declare(
    "metric_lift_lower",
    "gauge",
    "experiment metric",
    "Lower end of the always-valid 95% interval of the metric's lift.",
)
METRIC_LIFT_UPPER = _declare(
    "metric_lift_upper",
    "gauge",
    "experiment metric",
    "Upper end of the always-valid 95% interval of the metric's lift.",
)
GUARD_STOPPED = _declare(
    "guard_stopped", "gauge", "experiment metric",
    "1 while this metric's guard stops the experiment. For `reward.guard`, `metric` is `reward`.",
)  # fmt: skip
LIMIT = _declare("limit", "gauge", "experiment metric", "The metric's `at_most`.")
LIMIT_SPENT = _declare(
    "limit_spent", "gauge", "experiment metric",
    "The limited metric's total in this period, or its mean for a decision. Pending decisions "
    "count at their expected cost.",
)  # fmt: skip
LIMIT_REACHED = _declare(
    "limit_reached",
    "gauge",
    "experiment metric",
    "1 while the limit is reached, so that the baseline is served until the period ends.",
)
MODEL_AGE = _declare(
    "model_age_seconds", "gauge", "experiment", "Time since the learner's last snapshot."
)
REWARDS_JOINED = _declare(
    "rewards_joined", "gauge", "experiment", "Rewards that joined a decision, open or closed."
)
REWARDS_DELAYED = _declare(
    "rewards_delayed", "gauge", "experiment",
    "Rewards that took longer than the grace to reach Kafka, and then found no decision.",
)  # fmt: skip
SOURCE_RECORDS = _declare(
    "source_records", "gauge", "experiment source fate",
    "A source's records that were `read`, and what became of them.",
)  # fmt: skip
REWARD_CHANGE = _declare(
    "reward_change", "gauge", "experiment arm kind",
    "By how much a noticed change that lasts has moved the mean reward. `kind` is `fell`, `rose` "
    "or `silent`, and `arm` is empty for all arms together.",
)  # fmt: skip
PROBLEM = _declare(
    "problem", "gauge", "experiment cause problem",
    "1 while `status` warns of this problem. `problem` has the words, and `cause` a stable name.",
)  # fmt: skip

# This process's own work.
DECISIONS = _declare(
    "decisions_total", "counter", "experiment", "Decisions committed, not counting repeats."
)
OUTCOMES = _declare("outcomes_total", "counter", "experiment status", "Outcomes committed.")
DEAD_LETTERS = _declare("dead_letters_total", "counter", "reason", "Dead letters committed.")
DUPLICATES = _declare(
    "duplicates_total", "counter", "topic", "Repeated contexts and duplicate rewards."
)
RELAYED = _declare("relayed_total", "counter", "topic", "Records passed on to another shard.")
UNREADABLE_FEATURES = _declare(
    "unreadable_features_total", "counter", "experiment",
    "Feature values of the wrong type, treated as missing.",
)  # fmt: skip
MODEL_UNREADABLE = _declare(
    "model_unreadable", "gauge", "experiment", "1 while this worker cannot open the model."
)
SOURCE_STUCK = _declare(
    "source_stuck", "gauge", "source", "1 while this worker cannot read the source."
)
SOURCE_LAG = _declare(
    "source_lag",
    "gauge",
    "source",
    "The source's unread offsets, over all slots. Query it with `max`.",
)
SOURCE_AGE = _declare(
    "source_age_seconds",
    "gauge",
    "source",
    "How far the source's watermark is behind the clock. Query it with `max`.",
)
RESTORES = _declare("restores_total", "counter", "", "Restores of a slot that were completed.")
SLOTS = _declare(
    "slots", "gauge", "state", "Slots that this worker owns. `state` is `restoring` or `working`."
)
PENDING = _declare("pending_decisions", "gauge", "slot", "Decisions whose window is open.")
WAITING = _declare(
    "waiting_rewards", "gauge", "slot", "Rewards that came before their decision, and wait for it."
)
PAUSED = _declare(
    "contexts_paused", "gauge", "slot", "1 while the slot is at its cap on pending decisions."
)
INPUT_LAG = _declare(
    "input_lag",
    "gauge",
    "slot topic",
    "Offsets not yet processed in `contexts`, `rewards`, `relay` or `updates`.",
)
WATERMARK_AGE = _declare(
    "watermark_age_seconds", "gauge", "slot", "How far the watermark is behind the clock."
)
RESTORE_TIME = _declare("restore_seconds", "gauge", "slot", "How long the last restore took.")
DECISION_LATENCY = _declare(
    "decision_latency_seconds", "histogram", "",
    "From a context's timestamp to the commit of its decision.",
)  # fmt: skip
REWARD_DELAY = _declare(
    "reward_delay_seconds", "histogram", "", "From a decision to its first reward."
)
COMMIT_TIME = _declare("commit_seconds", "histogram", "", "Time to write and commit a transaction.")
