"""Kernel UCB."""

from typing import Annotated

from msgspec import Meta

from armstream.policies.arrays import Encoded, Floats, Indices, Mask
from armstream.policies.base import ContextualPolicy, Evidence, Outcomes
from armstream.policies.columns import Columns
from armstream.policies.linear.prior import Prior
from armstream.policies.linear.regressions import Regressions
from armstream.policies.linear.terms import Expansion, expansion_for
from armstream.policies.noise import Noise
from armstream.policies.optimism import highest_bounds
from armstream_schemas import Experiment

# Where evidence is scarcest, the bonus loses this share of its standard errors, and gains this
# many times the weight that one more reward would have in the estimate.
_SAVED, _LUCKY = 0.8, 0.3


class KernelUCB(ContextualPolicy):
    """LinUCB over lines, curves and random waves, with a prior and a noise that are measured.

    It plays the highest estimate plus `exploration` standard errors. The waves are random Fourier
    features (Rahimi and Recht, 2007).

    With rare clicks or many arms, so wide a bound would spend the whole run on what it cannot
    settle. There `thrift` explores curves less, and trades standard errors for a term that falls
    as 1/n, as in Bernstein's bound: an arm is tried until a few lucky rewards could no longer put
    it ahead. The full bound returns as evidence adds up.

    >>> import numpy as np
    >>> from armstream.model import Model, Offers, Shown
    >>> from armstream_schemas.experiment_file import parse_experiment
    >>> settings = {"arms": ["a", "b"], "features": {"age": {"min": 0, "max": 1}}}
    >>> model = Model(experiment := parse_experiment("x", {**settings, "policy": "kernel-ucb"}))
    >>> ages, is_b = np.random.default_rng(0).random((400, 1), np.float32), np.arange(400) % 2
    >>> clicks = (ages[:, 0] > 0.5) == is_b
    >>> model.learn(Shown.of(experiment, ["a", "b"] * 200, ages, clicks, [0] * 400))
    >>> model.probabilities(Offers(np.float32([[0.2], [0.8]])), now=0)
    array([[0.995, 0.005],
           [0.005, 0.995]])
    """

    class Options(ContextualPolicy.Options):
        exploration: Annotated[float, Meta(ge=0, le=1e3)] = 1.8
        thrift: Annotated[float, Meta(ge=0, le=1)] = 1.0

    stored = ("regressions", "noise")
    takes_shifts = True
    publishes_outcomes = True
    tuning_options = ("thrift",)

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._expansion = _expansion_of(self.columns)
        self.regressions, self.noise = Regressions(Prior(self._expansion)), Noise()
        self._bonus: tuple[float, float] | None = None

    def learn(self, outcomes: Outcomes) -> None:
        errors, spreads = self.regressions.learn(outcomes, self._design(outcomes.x))
        self.noise.add(errors, spreads, outcomes.weights)
        self.regressions.refit_prior(self.noise.size**2, self._scarcity())
        self._bonus = None

    def predict(self, x: Encoded, arms: int) -> Floats:
        return self.regressions.means(self._design(x), arms)

    def predict_with_errors(self, x: Encoded, arms: int) -> tuple[Floats, Floats]:
        means, spreads = self.regressions.estimate(self._design(x), arms)
        return means, self.noise.size * spreads

    def probabilities(self, x: Encoded, eligible: Mask, evidence: Evidence) -> Floats:
        means, bonuses = self.regressions.estimate(self._design(x), eligible.shape[1])
        per_spread, per_square = self._bonus = self._bonus or self._size_bonus()
        bonuses *= per_spread + per_square * bonuses if per_square else per_spread
        return highest_bounds(means, bonuses, eligible, evidence)

    def check_restored(self, arms: int) -> None:
        self.regressions.check(arms)

    def rearrange(self, order: Indices) -> None:
        self.regressions.rearrange(order)
        self._bonus = None

    def add_categories(self, experiment: Experiment) -> None:
        before, self.columns = self.columns, Columns(experiment)
        self._expansion = _expansion_of(self.columns)
        self.regressions.widen(self._expansion, self.columns.among(before))

    def fade(self, factor: float) -> None:
        self.regressions.fade(factor)
        self.noise.fade(factor)
        self._bonus = None

    def arm_bytes(self) -> int:
        return 12 * (self.regressions.size + 1) ** 2

    def _scarcity(self) -> float:
        thrift: float = self.options.thrift
        arms = len(self.regressions.sums)
        return thrift * self.regressions.prior.scarcity(arms, self.noise.size**2)

    def _size_bonus(self) -> tuple[float, float]:
        """What an estimate's spread adds to its bound, and what the square of that spread adds."""
        exploration, scarcity = self.options.exploration, self._scarcity()
        return (
            exploration * (1 - _SAVED * scarcity) * self.noise.size,
            exploration * _LUCKY * scarcity * self.regressions.prior.reward_size,
        )

    def _design(self, x: Encoded) -> Encoded:
        return self._expansion(self.columns.expand(x))


def _expansion_of(columns: Columns) -> Expansion:
    return expansion_for(columns.ordered, tuple(columns.sizes), tuple(columns.first_sizes))
