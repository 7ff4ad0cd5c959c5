"""What each leaf's rewards look like along each column: the evidence for where to split."""

from typing import NamedTuple

import numpy as np

from armstream.policies.arrays import (
    TINY,
    Encoded,
    Floats,
    Indices,
    Mask,
    Stateful,
    rearranged,
    widened,
)
from armstream.policies.checks import need_array

BINS = 8
_FEWEST = 3


class Cuts(NamedTuple):
    """Leaves to split, each along a column, above its first `bins` bins."""

    leaves: Indices
    columns: Indices
    bins: Indices


class Bins(Stateful):
    stored = ("counts", "totals", "moments")

    def __init__(self, columns: int) -> None:
        self.counts: Floats = np.zeros((0, columns, BINS))
        self.totals: Floats = np.zeros((0, columns, BINS))
        # For each leaf: outcomes, their sum and the sum of their squares.
        self.moments: Floats = np.zeros((0, 3))

    def check(self, leaves: int, columns: int) -> None:
        for sums in (self.counts, self.totals):
            need_array(sums, "bins", (leaves, columns, BINS), low=0)
        need_array(self.moments, "moments of leaves", (leaves, 3), low=0)

    def rearrange(self, order: Indices) -> None:
        for name in self.stored:
            setattr(self, name, rearranged(getattr(self, name), order))

    def widen(self, is_old: Mask) -> None:
        """Add columns that were zero in every outcome so far, which is their first bin."""
        self.counts, self.totals = widened(self.counts, is_old, 1), widened(self.totals, is_old, 1)
        self.counts[:, ~is_old, 0] = self.moments[:, :1]
        self.totals[:, ~is_old, 0] = self.moments[:, 1:2]

    def fade(self, factor: float) -> None:
        for name in self.stored:
            setattr(self, name, getattr(self, name) * factor)

    def add(self, leaves: Indices, places: Encoded, rewards: Floats, weights: Floats) -> None:
        """`places` are the points, scaled so that each one's leaf is the unit box."""
        columns, weighted = places.shape[1], weights * rewards
        cells = (leaves[:, None] * columns + np.arange(columns)) * BINS
        cells = (cells + np.minimum((places * BINS).astype(np.intp), BINS - 1)).ravel()
        np.add.at(self.counts.reshape(-1), cells, weights.repeat(columns))
        np.add.at(self.totals.reshape(-1), cells, weighted.repeat(columns))
        for column, values in enumerate((weights, weighted, weighted * rewards)):
            self.moments[:, column] += np.bincount(leaves, values, len(self.moments))

    def sides(self, cuts: Cuts) -> tuple[Floats, Floats]:
        """Outcomes and reward sums below the cuts, followed by those above them."""
        below = np.arange(BINS) < cuts.bins[:, None]
        counts, totals = (
            np.ravel((part[cuts.leaves, cuts.columns] * [below, ~below]).sum(axis=2))
            for part in (self.counts, self.totals)
        )
        return counts, totals

    def gains(self, leaves: Indices) -> Floats:
        """By leaf, column and cut: the drop in squared error, in units of the leaf's variance."""
        count, total, squares = self.moments[leaves].T[:, :, None, None]
        mean = total / np.maximum(count, TINY)
        before = np.tri(BINS, BINS - 1, dtype=bool, k=-1) == 0
        shape = (len(leaves), self.counts.shape[1], BINS - 1)
        below = (self.counts[leaves].reshape(-1, BINS) @ before).reshape(shape)
        excess = (self.totals[leaves].reshape(-1, BINS) @ before).reshape(shape) - below * mean
        above, variance = count - below, squares / np.maximum(count, TINY) - mean**2
        enough = (np.minimum(below, above) > _FEWEST - 0.01) & (variance > TINY)
        gains: Floats = enough * excess**2 * count / np.maximum(below * above * variance, TINY)
        return gains
