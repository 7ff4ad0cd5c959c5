"""An arm with no outcome yet gets an even share; the policy divides the rest among the others.

Left to a policy, a new arm would look so promising that it took nearly all traffic for a whole
window. Only at the very start, as in the textbook algorithms, is each arm first played once.
"""

from collections.abc import Callable

import numpy as np

from armstream.policies.arrays import Floats, Indices, Mask
from armstream.policies.base import Evidence


def takes_turns(tried: Mask, evidence: Evidence) -> bool:
    """Whether this may be the very start, when shares depend on the pulls that are pending."""
    return bool(0 < np.count_nonzero(tried) < len(tried) and evidence.outcomes.sum() < len(tried))


def share_with_new_arms(
    policy: Callable[[Mask], Floats],
    eligible: Mask,
    tried: Mask,
    evidence: Evidence,
    picks: int,
    columns: Indices | slice = slice(None),
) -> Floats:
    """`eligible` is one row or a matrix, and `policy` gives shares for a mask of that shape.

    `columns` has the arm of each cell, unless each row has all arms in order.
    """
    if np.count_nonzero(tried) == len(tried):
        return policy(eligible)
    arms = eligible.sum(axis=-1, keepdims=True)
    known, new = eligible & tried[columns], eligible & ~tried[columns]
    shares: Floats = new / arms
    if not known.any():
        return shares
    any_known = known.any(axis=-1, keepdims=True)
    if evidence.pulls.sum() < len(tried):
        unplayed = new & any_known & (evidence.pending[columns] == 0)
        turns = np.clip(picks, unplayed.sum(axis=-1, keepdims=True), arms)
        shares = np.where(unplayed, 1 / turns, shares)
        shares /= np.maximum(shares.sum(axis=-1, keepdims=True), 1)
    rest = np.maximum(1 - shares.sum(axis=-1, keepdims=True), 0) * any_known
    shares += rest * policy(np.where(any_known, known, eligible))
    return shares
