"""Playing the highest upper bound for a whole batch. Each pick lowers its arm's bound."""

from collections.abc import Callable

import numpy as np

from armstream.policies.arrays import Floats, Indices, Mask
from armstream.policies.base import Evidence
from armstream.policies.ties import best_of

_LEVELS = np.linspace(0, 1, 17)[:, None]
_SEARCHES = 9
_CHUNKS = 16


def shares_in_a_row(
    pulls_to_reach: Callable[[Floats], Floats], pulls: Floats, picks: int, low: float, high: float
) -> Floats:
    """The arms' shares of `picks` picks in a row.

    `pulls_to_reach` says how many pulls bring each arm's bound down to each of a column of levels.
    The search is for the level, between `low` and `high`, that takes exactly `picks` more.
    """
    for _ in range(_SEARCHES):
        levels = low + (high - low) * _LEVELS
        taken = np.minimum(np.maximum(np.ceil(pulls_to_reach(levels) - pulls), 0), picks)
        totals = taken.sum(axis=1)
        last = min(max(int(np.count_nonzero(totals >= picks)) - 1, 0), len(levels) - 2)
        if totals[last] == picks:
            return np.asarray(taken[last] / picks)
        low, high = levels[last, 0], levels[last + 1, 0]
    sure, tied = taken[last + 1], taken[last] - taken[last + 1]
    shares: Floats = sure + tied * max(picks - sure.sum(), 0) / max(tied.sum(), 1)
    shares /= shares.sum()
    return shares


def highest_bounds(means: Floats, bonuses: Floats, eligible: Mask, evidence: Evidence) -> Floats:
    """With context: each row's highest bound, counting pending pulls and the rows before it.

    Where pending pulls fell is not kept. They are taken to lie where the arm's outcomes do.
    """
    means = np.where(eligible, means, -np.inf)
    outcomes = np.maximum(evidence.outcomes, 1)
    pulls = outcomes + evidence.pending
    shares = np.empty(means.shape)
    size = max(-(-len(means) // _CHUNKS), int(pulls.sum()) // (8 * len(pulls)))
    for start in range(0, len(means), size):
        rows = slice(start, start + size)
        shares[rows] = best_of(means[rows] + bonuses[rows] * np.sqrt(outcomes / pulls))
        pulls += shares[rows].sum(axis=0)
    return shares


def shares_near_the_top(rows: Indices, means: Floats, bonuses: Floats, known: float) -> Floats:
    """With continuous arms: divide each row among its leaves, which lie together in `rows`.

    `known` is the share of all pulls that have an outcome. The others will lower the bounds, so a
    leaf gets a share for as far as its bound is above where the row's highest will end.
    """
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    level = np.maximum.reduceat(means + bonuses * known**0.5, starts)
    above = np.maximum(means + bonuses - level[rows] + 1e-9, 0)
    shares: Floats = above / np.add.reduceat(above, starts)[rows]
    return shares
