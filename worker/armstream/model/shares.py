"""`min_share` and `max_share`: bounds on each arm's probability, which no other stage overrules."""

from itertools import chain

import numpy as np

from armstream.policies.arrays import TINY, Floats, Mask, row_sums
from armstream.policies.offers import Menu
from armstream_schemas import Experiment

# Added to every share, so that arms which the policy gives nothing divide an overflow evenly.
_EVEN = 1e-9


class ShareBounds:
    """The least and the most that each arm of a menu may get."""

    def __init__(self, experiment: Experiment, menu: Menu) -> None:
        bounds, self._menu = experiment.share_bounds, menu
        arms = menu.arms[0] if menu.is_shared else chain.from_iterable(menu.arms)
        pairs = np.array([bounds.get(arm, (0.0, 1.0)) for arm in arms]).T
        if menu.is_shared:
            self._least, self._most = pairs
        else:
            self._least, self._most = table = np.zeros((2, *menu.real.shape))
            table[:, menu.real] = pairs

    def apply(self, shares: Floats, is_up: Mask | bool) -> Floats:
        """An arm that is down keeps the little that it has, whatever its minimum."""
        is_free = serving(self._menu, is_up)
        kept = np.minimum(shares, self._most) * ~is_free
        rest = 1 - row_sums(kept)
        least, most = self._least * is_free, self._most * is_free
        least *= np.minimum(rest / np.maximum(row_sums(least), TINY), 1)
        most *= np.maximum(rest / row_sums(most), 1)
        bounded: Floats = kept + within((shares + _EVEN) * is_free, least, most, rest)
        return bounded


def serving(menu: Menu, is_up: Mask | bool) -> Mask:
    """The arms of each row that are up, or all of them where none is."""
    up = menu.real & is_up
    found: Mask = up | (menu.real & ~up.any(axis=1, keepdims=True))
    return found


def within(weights: Floats, least: Floats, most: Floats, total: Floats) -> Floats:
    """Divide each row's total in proportion to the weights, as far as the bounds allow.

    >>> weights, least, most = np.array([[[8.0, 1.5, 0.5]], [[0, 0, 0.2]], [[0.5, 1, 1]]])
    >>> within(weights, least, most, np.ones((1, 1))).round(2)
    array([[0.5, 0.3, 0.2]])
    """
    shares, is_open = np.zeros(weights.shape), weights > 0
    while is_open.any():
        left = total - row_sums(shares)
        open_weights = weights * is_open
        wanted = left * open_weights / np.maximum(row_sums(open_weights), TINY)
        bounded = wanted.clip(least, most) * is_open
        # Where the minimums take more than the caps give up, the arms that are below theirs will
        # stay below, and the other way round (Bitran and Hax, 1981). So each pass settles some.
        excess = row_sums(bounded - wanted)
        is_settled = np.where(excess > 0, bounded > wanted, bounded < wanted)
        is_settled |= ~is_settled.any(axis=1, keepdims=True)
        shares += bounded * is_settled
        is_open &= ~is_settled
    return shares
