"""Ridge regressions that store their solutions, so that whoever loads them solves nothing."""

from typing import Any

import numpy as np

from armstream.policies.arrays import Floats, Indices, Mask, Stateful, groups, rearranged, widened
from armstream.policies.checks import need_array
from armstream.policies.linear.symmetric import halved, mirrored

# Up to this many terms, one operation over all fits beats a loop over them.
_NARROW = 16
# Of each sum of squares, added to its penalty, so that rounding never outgrows the penalty.
_JITTER = 1e-9


def fit_bytes(terms: int) -> int:
    return 8 * (terms * (terms + 1) // 2 + 2 * terms)


class Fits(Stateful):
    """A row for each regression. All have the same number of terms."""

    stored = ("products", "moments", "weights")

    def __init__(self, count: int, terms: int) -> None:
        self.terms = terms
        # Weighted sums: of each term times each (the lower half), and of each times the target.
        self.products: Floats = np.zeros((count, terms * (terms + 1) // 2))
        self.moments: Floats = np.zeros((count, terms))
        self.weights: Floats = np.zeros((count, terms))

    def restore(self, state: dict[str, Any], count: int | None = None) -> None:
        for name in self.stored:
            rows, columns = getattr(self, name).shape
            need_array(state[name], name, (count or rows, columns))
            setattr(self, name, state[name])
        diagonal = np.arange(1, self.terms + 1).cumsum() - 1
        squares = self.products[:, diagonal]
        need_array(squares, "sums of squares", squares.shape, low=0)

    @property
    def counts(self) -> Floats:
        """The weight of each fit's outcomes, where the first term is the constant."""
        return self.products[:, 0]

    def predict(self, fits: Indices, terms: Floats) -> Floats:
        """What fit `fits[i]` makes of `terms[i]`."""
        means: Floats = np.einsum("...j,...j", self.weights.take(fits, axis=0), terms)
        return means

    def learn(
        self, fits: Indices, terms: Floats, errors: Floats, weights: Floats, penalty: Floats
    ) -> Floats:
        """Row i teaches fit `fits[i]` to make up for `errors[i]`. Returns the errors that stay."""
        targets = errors + self.predict(fits, terms)
        self._add(fits, terms, targets, weights)
        self._solve(np.unique(fits), penalty)
        return targets - self.predict(fits, terms)

    def fade(self, factor: float) -> None:
        self.products *= factor
        self.moments *= factor

    def rearrange(self, order: Indices) -> None:
        for name in self.stored:
            setattr(self, name, rearranged(getattr(self, name), order))

    def widen(self, is_old: Mask) -> None:
        """Add terms that were zero in every outcome so far."""
        self.terms = len(is_old)
        self.products = widened(self.products, halved(np.outer(is_old, is_old)[None])[0], 1)
        self.moments = widened(self.moments, is_old, 1)
        self.weights = widened(self.weights, is_old, 1)

    def _add(self, fits: Indices, terms: Floats, targets: Floats, weights: Floats) -> None:
        roots = np.sqrt(weights)
        terms, targets = terms * roots[:, None], targets * roots
        if self.terms > _NARROW:
            for fit, rows in groups(fits):
                block = terms[rows]
                self.products[fit] += halved(np.dot(block.T, block)[None])[0]
                self.moments[fit] += targets[rows] @ block
            return
        order = fits.argsort(kind="stable")
        distinct, starts = np.unique(fits[order], return_index=True)
        terms, (left, right) = terms[order], np.tril_indices(self.terms)
        self.products[distinct] += np.add.reduceat(terms[:, left] * terms[:, right], starts)
        self.moments[distinct] += np.add.reduceat(terms * targets[order, None], starts)

    def _solve(self, fits: Indices, penalty: Floats) -> None:
        matrices, each = mirrored(self.products[fits], self.terms), np.arange(self.terms)
        matrices[:, each, each] *= 1 + _JITTER
        matrices += penalty
        self.weights[fits] = np.linalg.solve(matrices, self.moments[fits, :, None])[..., 0]
