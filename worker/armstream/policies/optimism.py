"""Playing the highest upper bound for a whole batch. Each pick lowers its arm's bound."""

from collections.abc import Callable

import numpy as np

from armstream.policies.arrays import Floats, Indices, Mask, all_true, row_maxima, row_sums
from armstream.policies.base import Evidence
from armstream.policies.shifts import OPTIMISM
from armstream.policies.ties import TIE, best_of

_SEARCH_BITS = 36
_CHUNKS = 16


def shares_in_a_row(
    pulls_to_reach: Callable[[Floats], Floats],
    pulls: Floats,
    picks: int,
    low: Floats | float,
    high: Floats | float,
) -> Floats:
    """The arms' shares of `picks` picks in a row. `pulls` may be a stack, with a row an offer.

    `pulls_to_reach` says how many pulls bring each arm's bound down to each of a column of levels.
    The search is for the level, between `low` and `high`, that takes exactly `picks` more.
    """

    def taken_at(levels: Floats) -> Floats:
        taken: Floats = np.ceil(pulls_to_reach(levels) - pulls)
        return np.minimum(np.maximum(taken, 0.0, out=taken), float(picks), out=taken)

    # One offer pays for each numpy call, so it tries many levels at once. A stack pays by size.
    parts = 16 if pulls.ndim == 1 else 2
    column = (-1, *[1] * pulls.ndim)
    marks = (np.arange(1, parts) / parts).reshape(column)
    width, ones = high - low, np.ones((pulls.shape[-1], 1))
    for _ in range(_SEARCH_BITS // (parts.bit_length() - 1)):
        totals = taken_at(low + width * marks) @ ones
        width = width / parts
        low = low + width * np.add.reduce(totals >= picks)
        if np.count_nonzero(totals == picks) and (totals == picks).any(axis=0).all():
            break
    enough, sure = taken_at(low + width * np.arange(2).reshape(column))
    tied = enough - sure
    left = np.maximum(picks - row_sums(sure), 0) / np.maximum(row_sums(tied), 1)
    shares: Floats = sure + tied * left
    return shares / row_sums(shares)


def highest_bounds(means: Floats, bonuses: Floats, eligible: Mask, evidence: Evidence) -> Floats:
    """With context: each row's highest bound, counting pending pulls and the rows before it.

    Where pending pulls fell is not kept. They are taken to lie where the arm's outcomes do.
    """
    if evidence.shift:
        means, errors = evidence.shift.move(means)
        bonuses = np.maximum(bonuses, OPTIMISM * errors)
    if not all_true(eligible):
        means = np.where(eligible, means, -np.inf)
    outcomes = np.maximum(evidence.outcomes, 1.0)
    pulls = outcomes + evidence.pending
    if evidence.crowd and len(means) == 1:
        # One context is worked out as a vector, which spares numpy all broadcasting.
        return _shares_of_a_crowd(means[0], bonuses[0], outcomes, pulls, evidence.crowd)[None]
    if evidence.crowd:
        return _shares_of_a_crowd(means, bonuses, outcomes, pulls, evidence.crowd)
    shares = np.empty(means.shape)
    size = max(-(-len(means) // _CHUNKS), int(pulls.sum()) // (8 * len(pulls)))
    for start in range(0, len(means), size):
        rows = slice(start, start + size)
        shares[rows] = best_of(means[rows] + bonuses[rows] * np.sqrt(outcomes / pulls))
        pulls += shares[rows].sum(axis=0)
    return shares


def _shares_of_a_crowd(
    means: Floats, bonuses: Floats, outcomes: Floats, pulls: Floats, crowd: int
) -> Floats:
    """Divide `crowd` picks in each row's context. A bonus falls with the root of its arm's pulls.

    The highest bound ends no lower than if one arm took them all. Each arm's share is in
    proportion to the picks that would bring its own bound down to that level.
    """
    after = pulls + float(crowd)
    # With `TIE` no bonus is zero, so the level is above every mean, and equal arms share.
    least = bonuses * np.sqrt(outcomes / after) + TIE
    lowest = means + least
    needed = after * np.square(least / (row_maxima(lowest) - lowest + least)) - pulls
    np.maximum(needed, 0.0, out=needed)
    shares: Floats = needed / row_sums(needed)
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
