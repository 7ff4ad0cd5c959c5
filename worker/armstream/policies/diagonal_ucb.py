"""Linear UCB whose size and cost grow only in proportion to the features."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from armstream.policies.arrays import TINY, Encoded, Floats, Mask, widened
from armstream.policies.base import ContextualPolicy, Evidence, Outcomes
from armstream.policies.checks import HUGE, need_array
from armstream.policies.columns import Columns
from armstream.policies.noise import Noise
from armstream.policies.optimism import highest_bounds
from armstream_schemas import Experiment

# How much a vector may matter, as the variance of its effect over that of the noise. There is a
# regression for each, and the one that has predicted best decides.
_IMPORTANCES = np.array([0.01, 0.1, 0.5, 2.0])
# No importance falls further behind than so many outcomes' squared errors, so it can come back.
_MOST_DOUBT = 50
# The bonus is this many standard errors of the estimate, and this many of the arm's mean reward.
_OF_THE_ESTIMATE, _OF_THE_MEAN = 0.5, 3.0


class DiagonalUCB(ContextualPolicy):
    """A linear regression for each arm that keeps no covariances, for vectors such as embeddings.

    Each outcome moves the weights by a Kalman step, which is smaller for a weight that has had more
    evidence. After Crammer, Kulesza and Dredze, 2009, "Adaptive Regularization of Weight Vectors".
    It plays the highest estimate plus a bonus, which `exploration` multiplies.

    >>> from armstream.model import Model, Offers, Shown
    >>> from armstream_schemas import parse_experiment
    >>> settings = {"arms": ["a", "b"], "features": {"text": {"vector": 100}}}
    >>> model = Model(experiment := parse_experiment("x", settings))
    >>> vectors, is_b = np.random.default_rng(0).normal(size=(2_000, 100)), np.arange(2_000) % 2
    >>> x, _ = model.encode([b'{"text": %a}' % row for row in vectors.tolist()], 0)
    >>> clicks = (vectors[:, 0] > 0) == is_b
    >>> model.learn(Shown.of(experiment, ["a", "b"] * 1_000, x, clicks, [0] * 2_000))
    >>> model.probabilities(Offers(x[[vectors[:, 0].argmin(), vectors[:, 0].argmax()]]), now=0)
    array([[0.995, 0.005],
           [0.005, 0.995]])
    """

    class Options(ContextualPolicy.Options):
        exploration: Annotated[float, Meta(ge=0, le=1e3)] = 1.0

    per_arm = ("weights", "evidence")
    stored = (*per_arm, "moments", "losses", "noise")
    takes_shifts = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._vectors = list(self.columns.vectors.values())
        terms = self.columns.count + 1
        # The prior precision of each term's weight, under each importance. The last is a constant.
        self._prior = np.ones((len(_IMPORTANCES), terms))
        for columns in self._vectors:
            self._prior[:, columns] = 1 / _IMPORTANCES[:, None]
        # By arm, importance and term: the weight, and the precision that outcomes have added.
        self.weights: Floats = np.zeros((0, *self._prior.shape))
        self.evidence: Floats = np.zeros((0, *self._prior.shape))
        # For each column: how often it was given, its sum, and its sum of squares.
        self.moments: Floats = np.zeros((3, self.columns.count))
        self.losses: Floats = np.zeros(len(_IMPORTANCES))
        self.noise = Noise()
        self._standard: tuple[Floats, Floats] | None = None

    def learn(self, outcomes: Outcomes) -> None:
        arms, x, rewards, weights = outcomes
        columns = self.columns.expand(x, missing=np.nan).astype(float)
        known = np.nan_to_num(columns)
        self.moments += [weights @ part for part in (~np.isnan(columns), known, known**2)]
        self._standard = None
        terms, chosen = self._terms(x), self.losses.argmin()
        errors, variances = np.zeros((2, len(x), len(_IMPORTANCES)))
        for row in np.flatnonzero(weights > TINY).tolist():
            own, evidence, z = self.weights[arms[row]], self.evidence[arms[row]], terms[row]
            gains = z / (self._prior + evidence)
            variances[row] = gains @ z
            # An estimate of 1.3 for a reward of 1 is no error.
            errors[row] = rewards[row] - np.minimum(np.maximum(own @ z, 0), 1)
            doubt = (1 / weights[row] + variances[row])[:, None]
            own += gains * (errors[row][:, None] / doubt)
            evidence += z * z / (doubt - gains * z)
        self.noise.add(errors[:, chosen], np.zeros(len(x)), weights)
        losses = self.losses + weights @ errors**2
        self.losses = np.minimum(losses - losses.min(), _MOST_DOUBT * self.noise.size**2)

    def predict(self, x: Encoded, arms: int) -> Floats:
        return self.predict_with_errors(x, arms)[0]

    def predict_with_errors(self, x: Encoded, arms: int) -> tuple[Floats, Floats]:
        means, errors = self._estimate(x, arms)
        return means.clip(0, 1), errors

    def probabilities(self, x: Encoded, eligible: Mask, evidence: Evidence) -> Floats:
        means, errors = self._estimate(x, eligible.shape[1])
        of_the_mean = self.noise.size / np.sqrt(1 + self.evidence[: eligible.shape[1], 0, -1])
        bonuses = _OF_THE_ESTIMATE * errors + _OF_THE_MEAN * of_the_mean
        return highest_bounds(means, self.options.exploration * bonuses, eligible, evidence)

    def add_categories(self, experiment: Experiment) -> None:
        before, self.columns = self.columns, Columns(experiment)
        old_terms = np.append(old_columns := self.columns.among(before), True)
        self._prior = widened(self._prior, old_terms, 1, fill=1)
        self.weights = widened(self.weights, old_terms, 2)
        self.evidence = widened(self.evidence, old_terms, 2)
        self.moments = widened(self.moments, old_columns, 1)
        self._standard = None

    def fade(self, factor: float) -> None:
        self.weights *= (
            factor * (self._prior + self.evidence) / (self._prior + factor * self.evidence)
        )
        self.evidence *= factor
        self.moments *= factor
        self.losses *= factor
        self.noise.fade(factor)
        self._standard = None

    def check_restored(self, arms: int) -> None:
        shape = (arms, *self._prior.shape)
        need_array(self.weights, "weights", shape, low=-1e9, high=1e9)
        need_array(self.evidence, "evidence", shape, low=0, high=HUGE)
        need_array(self.moments, "moments", (3, self.columns.count), low=0, high=HUGE)
        need_array(self.losses, "losses", _IMPORTANCES.shape, low=0)

    def _estimate(self, x: Encoded, arms: int) -> tuple[Floats, Floats]:
        """The means and their standard errors, a row for each context."""
        terms, chosen = self._terms(x), self.losses.argmin()
        variances = 1 / (self._prior[chosen] + self.evidence[:arms, chosen])
        # For as far as an arm's constant is still unknown, the middle of the range stands in.
        means = terms @ self.weights[:arms, chosen].T + 0.5 * variances[:, -1]
        return means, self.noise.size * np.sqrt(terms**2 @ variances.T)

    def _terms(self, x: Encoded) -> Floats:
        """The standardised columns, and a constant. One that is missing is 0."""
        centres, scales = self._standard = self._standard or self._standardise()
        terms = np.ones((len(x), len(centres) + 1))
        terms[:, :-1] = (self.columns.expand(x, missing=np.nan) - centres) * scales
        terms[np.isnan(terms)] = 0
        return terms

    def _standardise(self) -> tuple[Floats, Floats]:
        """Each column's centre and scale. A vector gets a mean of 0, and a variance of 1 in all.

        Embeddings can have most of their length in common. Without covariances, only centring keeps
        that from drowning their differences.
        """
        centres, scales = np.zeros(self.columns.count), np.ones(self.columns.count)
        centres[: self.columns.ordered] = 0.5
        for columns in self._vectors:
            counts, sums, squares = self.moments[:, columns]
            centres[columns] = (sums + 0.5 * TINY) / (counts + TINY)
            # It starts with one outcome's worth of the spread that encoding aims at.
            spreads = (np.maximum(squares - sums * centres[columns], 0) + 1 / 36) / (counts + 1)
            scales[columns] = spreads.sum() ** -0.5
        return centres, scales
