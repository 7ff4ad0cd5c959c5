"""A stack of ridge regressions over the same columns: one for each arm, or for each leaf."""

from typing import Any

import numpy as np

from armstream.policies.arrays import (
    TINY,
    Encoded,
    Floats,
    Indices,
    Mask,
    Stateful,
    groups,
    rearranged,
    widened,
)
from armstream.policies.checks import need_array
from armstream.policies.linear.symmetric import halved, mirrored

# Up to this many columns, one operation over all models beats a loop over them.
_NARROW = 16
_CHUNK = 256


class Ridges(Stateful):
    """The state is sums of products, which gather no error; solutions are derived on demand."""

    stored = ("sums", "penalty")

    def __init__(self, penalty: Floats) -> None:
        self.size = self._given_size = len(penalty)
        self.penalty = penalty
        # For each model, the weighted sum of v vᵀ, where v is the columns and then the reward.
        self.sums: Floats = np.zeros((0, self.size + 1, self.size + 1))
        self._unsolve()

    def state(self) -> dict[str, Any]:
        return {"sums": halved(self.sums), "penalty": self.penalty}

    def restore(self, state: dict[str, Any]) -> None:
        self.penalty, self.size = state["penalty"], len(state["penalty"])
        self.sums = mirrored(state["sums"], self.size + 1)
        self._unsolve()

    def check(self, models: int) -> None:
        """Raise ValueError unless restored state is that of so many models, of the size given."""
        size = self._given_size
        need_array(self.penalty, "penalties", (size,), low=TINY)
        need_array(self.sums, "sums of products", (models, size + 1, size + 1))
        need_array(self.sums.diagonal(0, 1, 2), "sums of squares", (models, size + 1), low=0)

    def _unsolve(self) -> None:
        self._solved = np.zeros(len(self.sums), bool)
        self._inverses: Floats = np.empty((len(self.sums), self.size, self.size))
        self._weights: Floats = np.empty((len(self.sums), self.size))

    def rearrange(self, order: Indices) -> None:
        self.sums, self._solved = rearranged(self.sums, order), rearranged(self._solved, order)
        self._inverses = rearranged(self._inverses, order)
        self._weights = rearranged(self._weights, order)

    def widen(self, is_old: Mask) -> None:
        """Add columns that were zero in every outcome so far, with a penalty of 1."""
        self.penalty = widened(self.penalty, is_old, 0, fill=1)
        self.size = self._given_size = len(is_old)
        self.sums = widened(self.sums, np.append(is_old, True), 1, 2)
        self._unsolve()

    def fade(self, factor: float) -> None:
        self.sums *= factor
        self._unsolve()

    def add(self, models: Indices, z: Encoded, rewards: Floats, weights: Floats) -> None:
        rows = np.column_stack([z, rewards]) * np.sqrt(weights)[:, None]
        self._solved[models] = False
        if self.size <= _NARROW:
            cells = (self.size + 1) ** 2
            places = (models[:, None] * cells + np.arange(cells)).ravel()
            np.add.at(self.sums.reshape(-1), places, np.einsum("ni,nj->nij", rows, rows).ravel())
            return
        for model, its in groups(models):
            block = rows[its]
            self.sums[model] += np.dot(block.T, block)

    def solved(self, models: Indices | slice) -> tuple[Floats, Floats]:
        """The coefficients and inverse matrices of all models; those of `models` are current."""
        if np.count_nonzero(~self._solved[models]):
            wanted = np.zeros_like(self._solved)
            wanted[models] = True
            stale = np.flatnonzero(wanted & ~self._solved)
            sums = self.sums[stale]
            inverses = np.linalg.inv(sums[:, :-1, :-1] + np.diag(self.penalty))
            self._inverses[stale] = inverses
            self._weights[stale] = (inverses @ sums[:, :-1, -1:])[:, :, 0]
            self._solved[stale] = True
        return self._weights, self._inverses

    def estimate(self, z: Encoded, count: int) -> tuple[Floats, Floats]:
        """For each row and each of the first `count` models: the mean, and its spread.

        The spread is the standard error if the noise has a variance of 1.
        """
        weights, inverses = self.solved(slice(count))
        rows = z.astype(float)
        variances = np.empty((len(z), count))
        step = max(16, _CHUNK * 1024 // (count * self.size))
        for start in range(0, len(z), step):
            block = rows[start : start + step]
            variances[start : start + step] = np.vecdot(block @ inverses[:count], block).T
        return rows @ weights[:count].T, np.sqrt(np.maximum(variances, 0))

    def estimate_each(self, z: Encoded, models: Indices) -> tuple[Floats, Floats]:
        """Like `estimate`, but row i is put to the models in row i of `models`."""
        weights, inverses = self.solved(models.ravel())
        rows = z.astype(float)
        means, variances = np.empty(models.shape), np.empty(models.shape)
        if self.size <= _NARROW:
            flat = inverses.reshape(len(inverses), -1)
            for start in range(0, len(z), _CHUNK):
                part = slice(start, start + _CHUNK)
                block = rows[part, None, :]
                products = (block.swapaxes(1, 2) * block).reshape(len(block), 1, -1)
                means[part] = np.vecdot(weights[models[part]], block)
                variances[part] = np.vecdot(flat[models[part]], products)
        else:
            for model, cells in groups(models.ravel()):
                block = rows[cells // models.shape[1]]
                means.flat[cells] = block @ weights[model]
                variances.flat[cells] = np.vecdot(block @ inverses[model], block)
        return means, np.sqrt(np.maximum(variances, 0))
