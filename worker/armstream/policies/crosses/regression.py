"""The mean reward of an arm in a context, as the sum of three parts.

1. One ridge regression over the crosses of the context's columns with the arm's.
2. For arm features that would make it too large: a regression on the context for each column.
3. For each name: a constant, or a regression on the context.

Each part learns what the others leave unexplained, in this order.
"""

from collections.abc import Collection
from itertools import chain
from typing import Any

import numpy as np

from armstream.policies.arrays import NEW, Floats, Indices, Stateful
from armstream.policies.checks import need_array
from armstream.policies.crosses.fits import Fits
from armstream.policies.crosses.names import Names
from armstream.policies.crosses.scale import Scale
from armstream.policies.crosses.side import Side
from armstream.policies.offers import Offers, Shown

# The first part's memory, and its time for an outcome, grow with the square of this.
JOINT_TERMS = 640
T = dict(name=10, slope=2, slope_f=8, prior=3, eb=1, cross=1)


def joint_columns(contexts: Side, arms: Side) -> int:
    """How many of the arm's columns are in the first part. No feature is split."""
    return int(arms.ends[arms.ends * contexts.width <= JOINT_TERMS].max(initial=1))


class Regression(Stateful):
    """Penalties count outcomes of a fair coin, and grow with the `rarity` of rewards."""

    stored = ("contexts", "arms", "scale", "joint", "apart", "names", "name_penalties")

    def __init__(self, contexts: Side, arms: Side, names: Names, penalty: float) -> None:
        self.contexts, self.arms, self.names, self.scale = contexts, arms, names, Scale()
        self._penalty, self._split = penalty, joint_columns(contexts, arms)
        self.joint = Fits(1, self._split * contexts.width)
        self.apart = Fits(arms.width - self._split, contexts.width)
        # On a name's constant, and on its crosses.
        self.name_penalties: Floats = self._usual_name_penalties()
        self._gather()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need_array(self.name_penalties, "penalties", (2,), low=1e-3)
        self._gather()

    def estimate(self, offers: Offers) -> tuple[Floats, Floats]:
        """The mean reward of each arm in the first position, and the standard error of its name."""
        rows = np.full(offers.real.shape, NEW)
        rows[offers.real] = self.names.rows(chain.from_iterable(offers.arms))
        means = self._predict(self.contexts.columns(offers.x), offers.arm_x, rows)
        return means, self._errors.take(rows)

    def learn(self, shown: Shown, weights: Floats, declared: Collection[str]) -> None:
        self.contexts.observe(shown.x)
        self.arms.observe(shown.arm_x)
        x, names = (
            self.contexts.columns(shown.x),
            self.names.admit(shown.arms, shown.times, declared),
        )
        predicted = self._predict(x, shown.arm_x[:, None], names[:, None])[:, 0]
        effects = self.scale.observe(shown.positions, shown.rewards, predicted, weights)
        errors, weights = shown.rewards / effects - predicted, weights * effects

        def teach(part: Fits, fits: Indices, terms: Floats, penalty: Floats, rows: Any) -> None:
            fits, terms = fits[rows], terms[rows]
            targets = errors[rows] + part.predict(fits, terms)
            part.add(fits, terms, targets, weights[rows])
            part.solve(fits, penalty)
            errors[rows] = targets - part.predict(fits, terms)

        strength, of_arms = self._penalty * self.scale.rarity, self.arms.penalties()
        pen = self.contexts.penalties()
        pen[1:] *= T["cross"]
        of_contexts = strength * self.contexts.centred(pen)
        crosses = self.arms.columns(shown.arm_x, self._split)[:, :, None] * x[:, None]
        penalty = np.kron(self.arms.centred(of_arms[: self._split]), of_contexts)
        # The mean reward itself is hardly held back.
        centre = np.kron(self.arms.means[: self._split], self.contexts.means)
        penalty -= (strength - 0.1) * np.outer(centre, centre)
        every, first = slice(None), np.zeros(len(x), np.intp)
        teach(self.joint, first, crosses.reshape(len(x), -1), penalty, every)
        for columns, values in self._features_apart(shown):
            penalty = of_arms[columns[0]] * of_contexts
            teach(self.apart, columns - self._split, x * values, penalty, every)
        terms = x[:, : self.names.fits.terms]
        teach(self.names.fits, names, terms, self._name_penalty(), names != NEW)
        self._fit_name_penalties()
        self._gather()

    def fade(self, factor: float) -> None:
        for part in (self.scale, self.joint, self.apart, self.names.fits):
            part.fade(factor)
        self.contexts.sums *= factor
        self.arms.sums *= factor

    def _predict(self, x: Floats, arm_x: Any, names: Indices) -> Floats:
        """`arm_x` and `names` have a row for each context, with several arms in it."""
        by_column, ordered = x @ self._weights, self.arms.ordered
        means: Floats = self.names.fits.predict(names, x[:, None, : self.names.fits.terms])
        means += by_column[:, :1]
        if ordered:
            means += (self.arms.numbers(arm_x) @ by_column[:, 1 : 1 + ordered, None])[..., 0]
        if self.arms.width > 1 + ordered:
            starts = np.arange(0, by_column.size, self.arms.width)[:, None, None]
            means += np.einsum("ijk->ij", by_column.take(self.arms.categories(arm_x) + starts))
        return means

    def _features_apart(self, shown: Shown) -> list[tuple[Indices, Any]]:
        """For each arm feature in the second part: the column of each outcome, and its value."""
        numbers, count = self.arms.numbers(shown.arm_x), len(shown.arms)
        features: list[tuple[Indices, Any]] = [
            (np.full(count, 1 + at), numbers[:, at, None]) for at in range(self.arms.ordered)
        ]
        features += [(columns, 1) for columns in self.arms.categories(shown.arm_x).T]
        return [it for it in features if it[0][0] >= self._split]

    def _name_penalty(self) -> Floats:
        penalties = self.contexts.penalties()[: self.names.fits.terms] * self.name_penalties[1]
        penalties[0] = self.name_penalties[0]
        return self.contexts.centred(penalties)

    def _usual_name_penalties(self) -> Floats:
        crosses = T["slope_f"] if self.arms.width > 1 else T["slope"]
        return T["name"] * self.scale.rarity * np.array([1.0, crosses])

    def _fit_name_penalties(self) -> None:
        """Learn how much names differ: a step of MacKay's update, drawn to the usual values."""
        fits, features = self.names.fits, len(self.contexts.ends) - 1
        counts, (constant, crosses) = fits.products[:, 0], self.name_penalties
        penalties = self.contexts.penalties()[1 : fits.terms]
        sizes = [
            np.sum((fits.weights @ self.contexts.means[: fits.terms]) ** 2),
            np.sum(fits.weights[:, 1:] ** 2 @ penalties),
        ]
        # How many of the weights the outcomes have settled.
        shares = np.ones(fits.terms - 1)
        first = 1 + self.contexts.ordered
        m = self.contexts.means[first : fits.terms]
        shares[first - 1 :] = m * (1 - m)
        told = counts[:, None] * shares
        settled = [np.sum(counts / (counts + constant)), np.sum(told / (told + crosses * features))]
        usual = self._usual_name_penalties()
        fitted = (np.add(settled, T["prior"])) / (
            np.divide(sizes, self.scale.noise) + T["prior"] / usual
        )
        self.name_penalties = np.maximum(fitted, 0.1) if T["eb"] else usual

    def _gather(self) -> None:
        """Lay out what deciding needs."""
        joint = self.joint.weights.reshape(self._split, -1)
        self._weights: Floats = np.vstack([joint, self.apart.weights]).T
        counts, (constant, crosses) = self.names.fits.products[:, 0], self.name_penalties
        variances = 1 / (counts + constant)
        if self.names.fits.terms > 1:
            variances += 1 / (counts / (len(self.contexts.ends) - 1) + crosses)
        self._errors: Floats = np.sqrt(self.scale.noise * variances)
