"""LinUCB."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from armstream.policies.arrays import Encoded, Floats, Indices, Mask
from armstream.policies.base import ContextualPolicy, Evidence, Outcomes
from armstream.policies.columns import Columns
from armstream.policies.optimism import highest_bounds
from armstream.policies.ridges import Ridges
from armstream_schemas import Experiment


class LinUCB(ContextualPolicy):
    """A ridge regression for each arm; play the highest estimate plus `exploration` spreads.

    Li, Chu, Langford and Schapire, 2010.

    >>> from armstream.model import Model, Offers, Shown
    >>> from armstream_schemas.experiment_file import parse_experiment
    >>> settings = {"arms": ["a", "b"], "features": {"age": {"min": 0, "max": 1}}}
    >>> model = Model(experiment := parse_experiment("x", {**settings, "policy": "linucb"}))
    >>> ages, is_b = np.random.default_rng(0).random((400, 1), np.float32), np.arange(400) % 2
    >>> clicks = (ages[:, 0] > 0.5) == is_b
    >>> model.learn(Shown.of(experiment, ["a", "b"] * 200, ages, clicks, [0] * 400))
    >>> model.probabilities(Offers(np.float32([[0.2], [0.8]])), now=0)
    array([[0.995, 0.005],
           [0.005, 0.995]])
    """

    class Options(ContextualPolicy.Options):
        exploration: Annotated[float, Meta(ge=0, le=1e3)] = 0.5

    stored = ("ridges",)
    takes_shifts = True
    publishes_outcomes = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.ridges = Ridges(np.ones(self.columns.count + 1))

    def learn(self, outcomes: Outcomes) -> None:
        self.ridges.add(outcomes.arms, self._design(outcomes.x), outcomes.rewards, outcomes.weights)

    def predict(self, x: Encoded, arms: int) -> Floats:
        return self._design(x) @ self.ridges.solved(slice(arms))[0][:arms].T

    def probabilities(self, x: Encoded, eligible: Mask, evidence: Evidence) -> Floats:
        means, spreads = self.ridges.estimate(self._design(x), eligible.shape[1])
        return highest_bounds(means, self.options.exploration * spreads, eligible, evidence)

    def check_restored(self, arms: int) -> None:
        self.ridges.check(arms)

    def rearrange(self, order: Indices) -> None:
        self.ridges.rearrange(order)

    def add_categories(self, experiment: Experiment) -> None:
        before, self.columns = self.columns, Columns(experiment)
        self.ridges.widen(np.append(True, self.columns.among(before)))

    def fade(self, factor: float) -> None:
        self.ridges.fade(factor)

    def arm_bytes(self) -> int:
        return 8 * (self.ridges.size + 1) ** 2

    def _design(self, x: Encoded) -> Encoded:
        return linear_terms(self.columns.expand(x), self.columns.ordered)


def linear_terms(columns: Encoded, ordered: int) -> Encoded:
    """A constant, then the columns, with the first `ordered` of them centred on zero."""
    terms = np.ones((len(columns), columns.shape[1] + 1), np.float32)
    terms[:, 1:] = columns
    terms[:, 1 : ordered + 1] = 2 * columns[:, :ordered] - 1
    return terms
