"""The part of the audit that is about metrics, guards, limits and shares."""

import math
from collections import Counter


class Metrics:
    """Is given the rows of each id, and at the end compares its totals with /metrics."""

    def __init__(self, found, experiments):
        self._found, self._experiments = found, experiments
        # By experiment, metric and arm.
        self._amounts = Counter()
        # These are by experiment.
        self._outcomes = Counter()
        self._first_stopped_model, self._last_running_model = {}, {}

    def add(self, key, rows):
        experiment = self._experiments[key[0]]
        for decision in rows["decision"]:
            if decision.reason == "policy" and experiment.share_bounds:
                least, most = experiment.share_bounds.get(decision.arm, (0, 1))
                is_within = least - 1e-9 <= decision.probability <= most + 1e-9
                self._found.report("broken shares", key, not is_within)
            # What a user has paused or concluded says nothing of a guard.
            is_overruled = experiment.paused or experiment.concluded
            if not (is_overruled or decision.repeat or decision.reason == "excluded"):
                self._note_model(key[0], decision)
        for outcome in rows["outcome"] if experiment.metrics else ():
            if outcome.reason != "excluded":
                self._add_outcome(key, outcome, experiment.weights)

    def check(self, samples):
        self._check_totals(samples)
        self._check_stops(samples)
        self._check_limits(samples)

    def _note_model(self, name, decision):
        first, last, model = self._first_stopped_model, self._last_running_model, decision.model
        if decision.reason == "paused":
            self._found.counts["stopped by a guard"] += 1
            first[name] = min(first.get(name, model), model)
        else:
            last[name] = max(last.get(name, model), model)

    def _add_outcome(self, key, outcome, weights):
        """A reward is its weighted metrics, which the audit traces."""
        self._found.counts["outcomes with metrics"] += 1
        self._outcomes[key[0]] += 1
        weighted = sum(weight * outcome.metrics[metric] for metric, weight in weights.items())
        self._found.report("wrong objectives", key, outcome.reward != weighted)
        for metric, value in outcome.metrics.items():
            self._amounts[key[0], metric, outcome.arm] += value

    def _check_totals(self, samples):
        expected, shown = self._amounts, Counter()
        for sample in samples:
            if sample.name == "armstream_metric_amount":
                key = tuple(map(sample.labels.get, ("experiment", "metric", "arm")))
                shown[key] += sample.value
        for key in expected.keys() | shown.keys():
            if not math.isclose(expected[key], shown[key]):
                self._found.report("wrong metric totals", (*key, shown[key], "for", expected[key]))

    def _check_stops(self, samples):
        """Nobody resumes here. So from the model that has a guard's stop on, all are paused."""
        stopped = {
            sample.labels["experiment"]
            for sample in samples
            if sample.name == "armstream_guard_stopped" and sample.value
        }
        for name, first in self._first_stopped_model.items():
            self._found.report("lost stops", name, name not in stopped)
            went_on = self._last_running_model.get(name, -1) >= first
            self._found.report("decided after a stop", name, went_on)

    def _check_limits(self, samples):
        """The limits here are on means. With no window open, the spend is the outcomes' mean."""
        for sample in samples:
            if sample.name == "armstream_limit_spent":
                name, metric = sample.labels["experiment"], sample.labels["metric"]
                amounts = self._amounts.items()
                total = sum(amount for key, amount in amounts if key[:2] == (name, metric))
                self._found.counts["outcomes under a limit"] += self._outcomes[name]
                mean = total / max(self._outcomes[name], 1)
                example = name, metric, sample.value, "for", mean
                self._found.report("wrong spend", example, not math.isclose(sample.value, mean))
