"""The part of the audit that is about metrics, guards, limits and shares."""

import math
from collections import Counter, defaultdict


def check_metrics(found, decisions, outcomes, samples, experiments):
    """`decisions` and `outcomes` are lists of events by (experiment, id)."""
    _check_totals(found, outcomes, samples, experiments)
    _check_stops(found, decisions, samples, experiments)
    _check_limits(found, outcomes, samples)
    _check_shares(found, decisions, experiments)


def _check_limits(found, outcomes, samples):
    """The limits here are on means. With every window closed, the spend is the outcomes' mean."""
    for sample in samples:
        if sample.name == "armstream_limit_spent":
            name, metric = sample.labels["experiment"], sample.labels["metric"]
            own = (closed for (experiment, _), closed in outcomes.items() if experiment == name)
            values = [outcome.metrics[metric] for closed in own for outcome in closed]
            found.counts["outcomes under a limit"] += len(values)
            mean = sum(values) / max(len(values), 1)
            is_wrong = not math.isclose(sample.value, mean)
            found.report("wrong spend", (name, metric, sample.value, "for", mean), is_wrong)


def _check_shares(found, decisions, experiments):
    for (name, id), answers in decisions.items():
        for decision in answers if experiments[name].share_bounds else ():
            least, most = experiments[name].share_bounds.get(decision.arm, (0, 1))
            is_within = least - 1e-9 <= decision.probability <= most + 1e-9
            found.report("broken shares", (name, id), decision.reason == "policy" and not is_within)


def _check_totals(found, outcomes, samples, experiments):
    """A reward is its weighted metrics, which the audit traces, and /metrics has their totals."""
    expected, shown = Counter(), Counter()
    for (name, id), closed in outcomes.items():
        weights = experiments[name].weights
        for outcome in closed if experiments[name].metrics else ():
            found.counts["outcomes with metrics"] += 1
            weighted = sum(weight * outcome.metrics[metric] for metric, weight in weights.items())
            found.report("wrong objectives", (name, id), outcome.reward != weighted)
            for metric, value in outcome.metrics.items():
                expected[name, metric, outcome.arm] += value
    for sample in samples:
        if sample.name == "armstream_metric_amount":
            shown[tuple(map(sample.labels.get, ("experiment", "metric", "arm")))] += sample.value
    for key in expected.keys() | shown.keys():
        if not math.isclose(expected[key], shown[key]):
            found.report("wrong metric totals", (*key, shown[key], "for", expected[key]))


def _check_stops(found, decisions, samples, experiments):
    """Nobody resumes here. So from the model that has a guard's stop on, all are paused."""
    stopped = {
        sample.labels["experiment"]
        for sample in samples
        if sample.name == "armstream_guard_stopped" and sample.value
    }
    paused, others = defaultdict(list), defaultdict(list)
    for (name, _), answers in decisions.items():
        # What a user has paused or concluded says nothing of a guard.
        for decision in () if experiments[name].paused or experiments[name].concluded else answers:
            if not decision.repeat:
                (paused if decision.reason == "paused" else others)[name].append(decision.model)
    for name, models in paused.items():
        found.counts["stopped by a guard"] += len(models)
        found.report("lost stops", name, name not in stopped)
        first = min(models)
        found.report("decided after a stop", name, sum(model >= first for model in others[name]))
