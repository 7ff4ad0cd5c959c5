"""One wide Bayesian regression for each arm. Solving is costly, so it is done only when it matters.

The sums are exact. Between solutions, the coefficients follow each outcome by a Newton step.
"""

from typing import Any

import numpy as np

from armstream.policies.arrays import (
    NEW,
    Encoded,
    Floats,
    Indices,
    Mask,
    Stateful,
    all_true,
    groups,
    rearranged,
    widened,
)
from armstream.policies.base import Outcomes
from armstream.policies.checks import need_array
from armstream.policies.linear.prior import Prior
from armstream.policies.linear.symmetric import halved, mirrored
from armstream.policies.linear.terms import Expansion

# An arm is solved again once its outcomes since have this much leverage. Below 1, the steps cannot
# diverge. Usual outcomes have little, and one in a context new to the arm has a lot.
_LEVERAGE = 1.0
_BLOCK_CELLS = 100_000
_BANDS, _FEW_ROWS = 3, 64


class Regressions(Stateful):
    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.size = size = len(prior.centre)
        # For each arm, the weighted sum of v vᵀ, where v is the terms and then the reward.
        self.sums: Floats = np.zeros((0, size + 1, size + 1))
        self._coefficients: Floats = np.zeros((0, size))
        # RᵀR is the inverse of the precision. Unlike that inverse, R is sound in single precision.
        self._roots: Encoded = np.zeros((0, size, size), np.float32)
        self._leverage: Floats = np.zeros(0)

    def state(self) -> dict[str, Any]:
        self._solve()
        return {
            "prior": self.prior,
            "sums": halved(self.sums),
            "roots": halved(self._roots),
            "coefficients": self._coefficients,
            "leverage": self._leverage,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.prior.restore(state["prior"])
        self.sums = mirrored(state["sums"], self.size + 1)
        self._roots = mirrored(state["roots"], self.size)
        self._roots *= np.tri(self.size, dtype=np.float32)
        self._coefficients, self._leverage = state["coefficients"], state["leverage"]

    def check(self, arms: int) -> None:
        size = self.size
        self.prior.check()
        need_array(self.sums, "sums of products", (arms, size + 1, size + 1))
        need_array(self.sums.diagonal(0, 1, 2), "sums of squares", (arms, size + 1), low=0)
        need_array(self._roots, "roots", (arms, size, size), np.float32, low=-1e9, high=1e9)
        need_array(self._coefficients, "coefficients", (arms, size), low=-1e9, high=1e9)
        need_array(self._leverage, "leverage", (arms,), low=0, high=_LEVERAGE)

    def rearrange(self, order: Indices) -> None:
        for name in ("sums", "_coefficients", "_roots", "_leverage"):
            setattr(self, name, rearranged(getattr(self, name), order))
        self._leverage[order == NEW] = _LEVERAGE

    def widen(self, expansion: Expansion, old_columns: Mask) -> None:
        """Add the terms of new columns, which were zero in every outcome so far."""
        is_old = expansion.terms_of(old_columns)
        self.prior.widen(expansion, is_old)
        self.size, new = len(is_old), np.flatnonzero(~is_old)
        self.sums = widened(self.sums, np.append(is_old, True), 1, 2)
        self._coefficients = widened(self._coefficients, is_old, 1)
        self._roots = widened(self._roots, is_old, 1, 2)
        self._roots[:, new, new] = self.prior.penalties[0, new] ** -0.5

    def fade(self, factor: float) -> None:
        self.sums *= factor
        self.prior.moments *= factor
        self._leverage[:] = _LEVERAGE

    def learn(self, outcomes: Outcomes, z: Encoded) -> tuple[Floats, Floats]:
        """`z` has the outcomes' terms. Returns their errors and spreads from before."""
        self._solve()
        arms, _, rewards, weights = outcomes
        rows = np.empty((len(z), self.size + 1))
        rows[:, :-1] = z
        means = np.vecdot(rows[:, :-1], self._coefficients[arms])
        # An estimate of 1.3 for a reward of 1 is no error. Not bending the fit to mend it leaves
        # the terms free for the places where the best arm changes.
        errors = rewards - means.clip(0, 1)
        rows[:, -1] = means + errors
        rows *= np.sqrt(weights)[:, None]
        variances = np.empty(len(z))
        for arm, its in groups(arms):
            block, root = rows[its], self._roots[arm]
            self.sums[arm] += np.dot(block.T, block)
            white = z[its] @ root.T
            variances[its] = variance = np.vecdot(white, white)
            steps = weights[its] * errors[its] / (1 + variance)
            self._coefficients[arm] += steps.astype(np.float32) @ white @ root
        self._leverage += np.bincount(arms, weights * variances, len(self.sums))
        self.prior.add(rewards, weights)
        return errors, np.sqrt(variances)

    def refit_prior(self, noise: float, scarcity: float) -> None:
        if self.prior.refit(self.sums, noise, scarcity):
            self._leverage[:] = _LEVERAGE

    def means(self, z: Encoded, arms: int) -> Floats:
        """A row for each row of `z`, and a column for each of the first `arms` arms."""
        self._solve()
        means: Floats = z.dot(self._coefficients[:arms].T)
        return means

    def estimate(self, z: Encoded, arms: int) -> tuple[Floats, Floats]:
        """`means`, and their standard errors if the noise has a variance of 1."""
        means = self.means(z, arms)
        if len(z) > _FEW_ROWS:
            return means, np.sqrt(self._variances_in_bands(z, arms).T, order="C")
        white = z.dot(self._roots[:arms].reshape(-1, self.size).T).reshape(-1, arms, self.size)
        return means, np.sqrt(np.vecdot(white, white), dtype=float)

    def _variances_in_bands(self, z: Encoded, arms: int) -> Floats:
        """A row for each arm. Half of each root is zeros, and bands of its rows skip most."""
        variances, band = np.zeros((arms, len(z))), -(-self.size // _BANDS)
        step = max(_FEW_ROWS, _BLOCK_CELLS // (arms * band))
        for top in range(0, self.size, band):
            width = min(top + band, self.size)
            roots = self._roots[:arms, top:width, :width].reshape(-1, width)
            for start in range(0, len(z), step):
                rows = slice(start, start + step)
                white = (roots @ z[rows, :width].T).reshape(arms, width - top, -1)
                variances[:, rows] += np.einsum("atr,atr->ar", white, white)
        return variances

    def _solve(self) -> None:
        if not all_true(self._leverage < _LEVERAGE):
            stale = np.flatnonzero(self._leverage >= _LEVERAGE)
            sums, precision = self.sums[stale], self.prior.precision()
            pull = (precision @ self.prior.centre)[:, None]
            roots = np.tril(np.linalg.inv(np.linalg.cholesky(sums[:, :-1, :-1] + precision)))
            solutions = roots.swapaxes(1, 2) @ (roots @ (sums[:, :-1, -1:] + pull))
            self._roots[stale], self._coefficients[stale] = roots, solutions[:, :, 0]
            self._leverage[stale] = 0
