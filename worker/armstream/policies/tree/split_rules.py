"""When and where a tree splits a leaf."""

import numpy as np

from armstream.policies.arrays import Indices
from armstream.policies.tree.bins import BINS, Cuts
from armstream.policies.tree.trees import Trees

_GAIN = 20


def dyadic(trees: Trees, leaves: Indices, *, confidence: float, lipschitz: float) -> Cuts:
    """Halve the longest side, once `confidence / √n` is below `lipschitz` times the diameter."""
    sides, counts = trees.sides(leaves), trees.counts[leaves]
    ripe = (counts >= 2) & (confidence**2 < lipschitz**2 * (sides**2).sum(axis=1) * counts)
    return Cuts(leaves[ripe], sides[ripe].argmax(axis=1), np.full(ripe.sum(), BINS // 2))


def variance(trees: Trees, leaves: Indices) -> Cuts:
    """Cut where the squared error drops most, if by more than 20 times the leaf's variance."""
    gains = trees.bins.gains(leaves) * (trees.sides(leaves) > 0)[:, :, None]
    gains = gains.reshape(len(leaves), -1)
    ripe = gains.max(axis=1) > _GAIN
    columns, cuts = np.divmod(gains[ripe].argmax(axis=1), BINS - 1)
    return Cuts(leaves[ripe], columns, cuts + 1)
