"""A prior for the arms' regressions that is itself fitted to the outcomes (empirical Bayes).

An arm's coefficients are those that all arms share, plus its own. Both have a variance for each
term, found by MacKay's update. Terms that explain nothing shrink away, and so cost no exploration.
"""

import math

import numpy as np

from armstream.policies.arrays import TINY, Floats, Indices, Mask, Stateful, widened
from armstream.policies.checks import need_array, need_numbers
from armstream.policies.linear.terms import CATEGORY, CONSTANT, LINE, Expansion

_FIRST_FIT, _GROWTH, _MOST_STEPS = 8, 0.15, 8
# A kind starts at this share of its full variance, and a group at its kind's, with these weights.
_KIND_GUESS, _KIND_WEIGHT, _GROUP_WEIGHT = 0.1, 1, 10
# A variance fitted to few outcomes may fall to zero, and then nothing would be explored to prove it
# wrong. So some is added, which halves once each arm has this many informative outcomes.
_DOUBT_LINES, _DOUBT_CURVES, _DOUBT_OUTCOMES = 2, 0.15, 10
# Evidence is half as scarce once each arm has this many informative outcomes.
_PLENTY = 500
# Keeps the regressions solvable where rewards have no noise and columns depend on each other.
_LEAST_PENALTY = 1e-9


class Prior(Stateful):
    stored = ("moments", "unfitted", "penalties", "centre", "typical")

    def __init__(self, expansion: Expansion) -> None:
        self._expansion = expansion
        # Outcomes, their sum and the sum of their squares; and how many came since the last fit.
        self.moments: Floats = np.zeros(3)
        self.unfitted = 0.0
        # Noise over variance, for each term: of an arm's own coefficients, and of the shared ones.
        self.penalties: Floats = np.tile(1 / expansion.units, (2, 1))
        # The shared coefficients, and the mean of each term.
        self.centre: Floats = 0.5 * (expansion.kinds == CONSTANT)
        self.typical: Floats = 1.0 * (expansion.kinds == CONSTANT)

    def check(self) -> None:
        size = len(self._expansion.kinds)
        need_numbers([self.unfitted], "count of outcomes")
        need_array(self.moments, "moments of rewards", (3,), low=0)
        need_array(self.penalties, "penalties", (2, size), low=_LEAST_PENALTY, high=1e25)
        for coefficients in (self.centre, self.typical):
            need_array(coefficients, "shared coefficients", (size,))

    def widen(self, expansion: Expansion, is_old: Mask) -> None:
        """Go on under more terms. The new ones are as much in doubt as in a new model."""
        self._expansion = expansion
        self.penalties = np.where(is_old, widened(self.penalties, is_old, 1), 1 / expansion.units)
        self.centre = widened(self.centre, is_old, 0)
        self.typical = widened(self.typical, is_old, 0)

    def precision(self, shared: bool = False) -> Floats:
        """The constant's penalty holds the reward of a typical context, wherever that lies."""
        penalties = self.penalties[int(shared)]
        matrix: Floats = np.diag(np.append(0, penalties[1:]))
        matrix += penalties[0] * np.outer(self.typical, self.typical)
        return matrix

    def add(self, rewards: Floats, weights: Floats) -> None:
        self.moments += (count := weights.sum(), weights @ rewards, weights @ rewards**2)
        self.unfitted += float(count)

    @property
    def reward_size(self) -> float:
        """What a reward is worth when one comes: 1 for clicks."""
        _, total, squares = self.moments.tolist()
        return float((squares + TINY) / (total + TINY))

    def scarcity(self, arms: int, noise: float) -> float:
        """Near 1 while outcomes are few for each arm and each says little, as rare clicks do.

        It falls towards 0 as they add up, and is 0 if the noise is no more than the signal.
        """
        worth = self._signal() / noise
        informative = worth * self.moments.item(0) / max(arms, 1)
        return max(1 - worth**2, 0) / (1 + informative / _PLENTY)

    def refit(self, sums: Floats, noise: float, scarcity: float) -> bool:
        """Fit to the sums of `Regressions`, if they have grown enough. `noise` is a variance."""
        count, total, _ = self.moments
        growth = self.unfitted / max(count - self.unfitted, 1)
        if self.unfitted < _FIRST_FIT or growth < _GROWTH:
            return False
        sums = sums[sums[:, 0, 0] > 0]
        if (kept := sums[:, 0, 0].sum()) < 1:
            return False
        self.unfitted = 0.0
        self.typical = sums[:, 0, :-1].sum(axis=0) / kept
        mean, signal = (total + 1) / (count + 2), self._signal()
        spread = (np.einsum("aii->i", sums)[:-1] - kept * self.typical**2 + 10 / 3) / (kept + 10)
        # A number that keeps to a small part of its range needs a steeper line to matter.
        steeper = np.where(self._expansion.kinds == LINE, (3 * np.maximum(spread, 0.01)) ** -0.5, 1)
        full = signal * self._expansion.units * steeper
        straight = np.isin(self._expansion.kinds, (LINE, CATEGORY))
        # Scarce outcomes could not settle a doubt about curves, however many went to exploring it.
        doubt = np.where(straight, _DOUBT_LINES, _DOUBT_CURVES * (1 - scarcity) ** 2)
        # Only its own outcomes settle the doubt about a category that was added later.
        seen = np.where(self._expansion.is_added, kept * self.typical, kept)
        doubt /= 1 + seen / len(sums) * signal / noise / _DOUBT_OUTCOMES
        for _ in range(min(int(math.log1p(growth) / math.log1p(_GROWTH)), _MOST_STEPS) or 1):
            own, shared = (self._share(size / full, used) for size, used in self._fit(sums, mean))
            shares = np.array([own + doubt, shared])
            shares[:, 0] = 1
            self.penalties = np.maximum(noise / (full * shares), _LEAST_PENALTY * kept)
        return True

    def _signal(self) -> float:
        """Mean rewards vary no more than rewards do, and rare ones by about their own size."""
        count, total, squares = self.moments.tolist()
        mean = (total + 1) / (count + 2)
        return float(min(mean**2, (squares - total**2 / (count or 1) + 0.5) / (count + 2)))

    def _fit(self, sums: Floats, mean: float) -> list[tuple[Floats, Floats]]:
        """Find the shared coefficients. For own and for shared ones, return each term's squared
        size, and how many of its coefficients the outcomes rather than the prior have settled."""
        own, shared, arms = self.precision(), self.precision(shared=True), len(sums)
        inverses = np.linalg.inv(sums[:, :-1, :-1] + own)
        alone = (inverses @ sums[:, :-1, -1:])[:, :, 0]
        # How far an arm's coefficients are set by its own outcomes, not by the shared ones.
        settled = np.eye(len(own)) - inverses @ own
        unsure = np.linalg.inv(shared + own @ settled.sum(axis=0))
        flat = mean * (self._expansion.kinds == CONSTANT)
        self.centre = unsure @ (own @ alone.sum(axis=0) + shared @ flat)
        variances = np.einsum("aii->i", inverses) + (settled @ unsure * settled).sum(axis=(0, 2))
        return [
            (((alone - settled @ self.centre) ** 2).sum(0), arms - variances * self.penalties[0]),
            ((self.centre - flat) ** 2, 1 - np.diag(unsure) * self.penalties[1]),
        ]

    def _share(self, sizes: Floats, used: Floats) -> Floats:
        """Each term's share of its full variance: its group's, drawn towards its kind's."""

        def pooled(keys: Indices, guess: Floats | float, weight: float) -> Floats:
            size, count = (np.bincount(keys, it)[keys] for it in (sizes, np.maximum(used, 0)))
            shares: Floats = (size + weight * guess) / (count + weight)
            return shares

        kind = pooled(self._expansion.kinds, _KIND_GUESS, _KIND_WEIGHT)
        return pooled(self._expansion.groups, kind, _GROUP_WEIGHT)
