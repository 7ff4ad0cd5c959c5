"""The mean reward of an arm in a context, as the sum of three parts.

1. Joint: one ridge regression over the crosses of the context's columns with the arm's.
2. Apart: for arm features that would make that too large, a regression for each column.
3. Names: for each one a constant, or a regression on the context.

In this order, each part learns what the others leave unexplained.
"""

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

import numpy as np

from armstream.policies.arrays import NEW, Encoded, Floats, Indices, Stateful
from armstream.policies.crosses.fits import Fits
from armstream.policies.crosses.name_prior import NamePrior
from armstream.policies.crosses.names import Names
from armstream.policies.crosses.scale import Scale
from armstream.policies.crosses.side import Side
from armstream.policies.offers import Menu, Shown
from armstream_schemas import Experiment

# The joint part's memory, and its time for an outcome, grow with the square of this.
JOINT_TERMS = 640
_PENALTY_ON_THE_MEAN = 0.1


def joint_columns(contexts: Side, arms: Side) -> int:
    """How many of the arm's columns are in the joint part. No feature is split."""
    return int(arms.ends[arms.first_ends * contexts.first_width <= JOINT_TERMS].max(initial=1))


class Regression(Stateful):
    """Penalties count tosses of a coin, so they grow with the `rarity` of rewards."""

    stored = ("contexts", "arms", "scale", "joint", "apart", "names", "name_prior")

    def __init__(self, contexts: Side, arms: Side, names: Names, penalty: float) -> None:
        self.contexts, self.arms, self.names, self.scale = contexts, arms, names, Scale()
        self._penalty, self._split = penalty, joint_columns(contexts, arms)
        self.joint = Fits(1, self._split * contexts.width)
        self.apart = Fits(arms.width - self._split, contexts.width)
        self.name_prior = NamePrior(contexts, arms, self.scale)
        self._lay_out()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._lay_out()

    def add_categories(self, experiment: Experiment) -> None:
        of_contexts = self.contexts.add_categories(experiment.encoded_features)
        of_arms = self.arms.add_categories(experiment.encoded_arm_features)
        self._split = joint_columns(self.contexts, self.arms)
        self.joint.widen(np.outer(of_arms[: self._split], of_contexts).ravel())
        self.apart.widen(of_contexts)
        is_old = of_arms[self._split :]
        self.apart.rearrange(np.where(is_old, is_old.cumsum() - 1, NEW))
        if self.names.fits.terms > 1:
            self.names.fits.widen(of_contexts)
        self._lay_out()

    def estimate(self, menu: Menu) -> tuple[Floats, Floats]:
        """The mean reward of each arm in the first position, and its name's standard error."""
        names = np.full(menu.real.shape, NEW)
        names[menu.real] = self.names.rows(chain.from_iterable(menu.arms))
        means = self._predict(self.contexts.columns(menu.x), menu.arm_x, names)
        return means, self._errors.take(names)

    def learn(self, shown: Shown, weights: Floats, declared: Collection[str]) -> None:
        self.contexts.observe(shown.x)
        self.arms.observe(shown.arm_x)
        x = self.contexts.columns(shown.x)
        names = self.names.admit(shown.arms, shown.times, declared)
        predicted = self._predict(x, shown.arm_x[:, None], names[:, None])[:, 0]
        effects = self.scale.observe(shown, names, predicted, weights)
        # A position with half the effect tells half as much, of a reward that is twice as large.
        errors, weights = shown.rewards / effects - predicted, weights * effects
        for part, fits, terms, penalty in self._lessons(x, shown.arm_x):
            errors = part.learn(fits, terms, errors, weights, penalty)
        part, kept = self.names.fits, names != NEW
        if kept.any():
            penalty = self.name_prior.matrix(part.terms)
            part.learn(names[kept], x[kept, : part.terms], errors[kept], weights[kept], penalty)
        self.name_prior.refit(part)
        self._lay_out()

    def fade(self, factor: float) -> None:
        for part in (self.contexts, self.arms, self.scale, self.joint, self.apart):
            part.fade(factor)
        self.name_prior.fade(self.names.fits, factor)

    def _predict(self, x: Floats, arm_x: Encoded, names: Indices) -> Floats:
        """`arm_x` and `names` have several arms for each context. No cross is ever formed."""
        by_column, ordered = x @ self._weights, self.arms.ordered
        means = self.names.fits.predict(names, x[:, None, : self.names.fits.terms])
        means += by_column[:, :1]
        if ordered:
            means += (self.arms.numbers(arm_x) @ by_column[:, 1 : 1 + ordered, None])[..., 0]
        if self.arms.features > ordered:
            starts = np.arange(0, by_column.size, self.arms.width)[:, None, None]
            means += np.einsum("ijk->ij", by_column.take(self.arms.categories(arm_x) + starts))
        return means

    def _lessons(self, x: Floats, arm_x: Encoded) -> Iterator[tuple[Fits, Indices, Floats, Floats]]:
        """For the joint part, then each feature apart: each outcome's fit and terms; a penalty."""
        contexts, arms, split = self.contexts, self.arms, self._split
        strength, of_arms = self._penalty * self.scale.rarity, arms.penalties()
        of_contexts = strength * contexts.centred(contexts.penalties())
        centre = np.kron(arms.means[:split], contexts.means)
        penalty = np.asarray(np.kron(arms.centred(of_arms[:split]), of_contexts), float)
        penalty -= (strength - _PENALTY_ON_THE_MEAN) * np.outer(centre, centre)
        crosses = arms.columns(arm_x, split)[:, :, None] * x[:, None]
        yield self.joint, np.zeros(len(x), np.intp), crosses.reshape(len(x), -1), penalty
        for column, values in enumerate((arms.numbers(arm_x) - arms.origins).T, start=1):
            if column >= split:
                fits = np.full(len(x), column - split)
                yield self.apart, fits, x * values[:, None], of_arms[column] * of_contexts
        for columns in arms.categories(arm_x).T:
            if columns[0] >= split:
                yield self.apart, columns - split, x, of_arms[columns[0]] * of_contexts

    def _lay_out(self) -> None:
        """Gather all that deciding needs: a weight for each pair of columns, and the errors."""
        joint = self.joint.weights.reshape(self._split, -1)
        self._weights: Floats = np.vstack([joint, self.apart.weights]).T
        # A number apart was measured from its origin, or it would only repeat the constant.
        origins = self.arms.origins[self._split - 1 :]
        self._weights[:, 0] -= origins @ self.apart.weights[: len(origins)]
        self._errors = self.name_prior.errors(self.names.fits)
