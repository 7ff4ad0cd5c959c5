"""Moving each arm's mean before a policy chooses, without touching what the policy has learned."""

from typing import Any, NamedTuple

import numpy as np

from armstream.policies.arrays import TINY, Floats, Mask, row_maxima

# An upper bound gives an arm the benefit of so many standard errors of doubt.
OPTIMISM = 1.8


def tilt(means: Any, log_odds: Any) -> Floats:
    """Means in [0, 1], with their log odds moved.

    >>> float(tilt(0.5, np.log(3)).round(6))
    0.75
    """
    raised = means * np.exp(log_odds)
    tilted: Floats = raised / (1 - means + raised)
    return tilted


class Shift(NamedTuple):
    """How to move the means of a menu. Each array has the menu's shape, and may be a view.

    A mean's log odds move by `log_odds`, and then `added` is added to it, on the scale of [0, 1].
    `doubt` is the least standard error, in log odds, that the policy may give the moved mean.
    """

    log_odds: Floats
    doubt: Floats
    added: Floats
    # A mean of exactly 0 or 1 has no odds to move, so it is taken to lie this far inside.
    edge: float = 1e-6

    def of(self, cells: Any) -> "Shift":
        """The shift of only some rows or cells, which are given as a numpy index."""
        return Shift(self.log_odds[cells], self.doubt[cells], self.added[cells], self.edge)

    def move(self, means: Floats) -> tuple[Floats, Floats]:
        """The moved means, and the least standard error of each. They may lie outside [0, 1]."""
        inside = means.clip(self.edge, 1 - self.edge)
        moved = tilt(inside, self.log_odds)
        slope = moved * (1 - moved)
        # What lay outside is kept in proportion, so that a shift of zero changes nothing.
        outside = (means - inside) * np.minimum(slope / (inside * (1 - inside)), 1)
        return moved + outside + self.added, slope * self.doubt

    def move_counts(self, outcomes: Floats, means: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """For means that must stay in [0, 1]: fewer outcomes if in doubt, and the moved means.

        `spread` is the variance of a reward, as a share of that of a click with the same mean.
        Choosing goes by differences, so `added` is offset until it leaves the highest mean alone.
        """
        moved, errors = self.move(means)
        tilted = (moved - self.added).clip(0, 1)
        moved = (moved + row_maxima(tilted) - row_maxima(moved)).clip(0, 1)
        most = spread * tilted * (1 - tilted) / np.maximum(errors**2, TINY**2)
        return np.where(errors > 0, np.minimum(outcomes, np.maximum(most, 1)), outcomes), moved

    def rivals(self, means: Floats, left: Mask) -> Mask:
        """The arms that a policy may choose from, if it cannot take a shift.

        They are the one that leads once the means are moved, and those that the policy itself
        thinks no better than that one and that have not been moved far below it.
        """
        moved, errors = self.move(means)
        bounds = np.where(left, moved + OPTIMISM * errors, -np.inf)
        leader = np.arange(len(left)), bounds.argmax(axis=1)
        rivals: Mask = left & (means <= means[leader][:, None])
        rivals &= self.log_odds > self.log_odds[leader][:, None] - 1
        return rivals
