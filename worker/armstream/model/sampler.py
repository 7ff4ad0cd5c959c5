"""The one place where arms and actions are drawn, so a logged probability is the true one."""

from typing import Protocol

import numpy as np

from armstream.policies.arrays import Floats, Indices, Mask
from armstream.policies.base import Regions


class Randomness(Protocol):
    """A numpy Generator, or anything else that gives numbers in [0, 1).

    A batch asks once, and the first axis is its rows in order, so each row can have its own seed.
    """

    def random(self, shape: tuple[int, ...], /) -> Floats: ...


def with_floor(shares: Floats, eligible: Mask, floor: float) -> Floats:
    """Spread the share `floor` of each row evenly over its eligible arms."""
    if not floor:
        return shares
    mixed: Floats = (1 - floor) * shares
    if np.count_nonzero(eligible) == eligible.size:
        mixed += floor / eligible.shape[-1]
    else:
        mixed += eligible * (floor / eligible.sum(-1, keepdims=True))
    return mixed


class Distribution:
    """One row of probabilities, ready for many draws. An arm of probability zero is never drawn."""

    def __init__(self, probabilities: Floats) -> None:
        ends = np.add.accumulate(probabilities)
        self._ends, self._probabilities = ends / ends[-1], probabilities

    def draw(self, points: Floats) -> tuple[list[int], list[float]]:
        """An arm for each point in [0, 1), and its probability."""
        arms = self._ends.searchsorted(points, "right")
        return arms.tolist(), self._probabilities[arms].tolist()


def draw_rows(probabilities: Floats, points: Floats) -> Indices:
    """An arm for each row, at its point in [0, 1)."""
    ends = np.add.accumulate(probabilities, axis=1)
    arms: Indices = (ends > ends[:, -1:] * points[:, None]).argmax(axis=1)
    return arms


def draw_actions(
    regions: Regions, count: int, floor: float, rng: Randomness
) -> tuple[Floats, Floats]:
    """Draw a point of the unit box for each row, and give the density that it was drawn with."""
    rows, low, high, shares = regions
    # Each row's shares sum to 1, so row i owns the stretch from i to i + 1 of their running sum.
    each, numbers = np.arange(count), rng.random((count, 2 + low.shape[1]))
    chosen = shares.cumsum().searchsorted(each + numbers[:, 0], side="right")
    chosen = chosen.clip(rows.searchsorted(each), rows.searchsorted(each, side="right") - 1)
    guided, points = numbers[:, 1] >= floor, numbers[:, 2:].copy()
    points[guided] = (low[chosen] + points * (high - low)[chosen])[guided]
    inside = ((low <= points[rows]) & (points[rows] < high)).all(axis=1)
    density = np.bincount(rows, inside * shares / (high - low).prod(axis=1), count)
    return points, floor + (1 - floor) * density
