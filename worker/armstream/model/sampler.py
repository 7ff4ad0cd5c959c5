"""The one place where arms and actions are drawn, so a logged probability is the true one."""

from array import array
from bisect import bisect
from operator import getitem
from typing import Any, Protocol, overload

import numpy as np

from armstream.model.offers import Picks
from armstream.policies.arrays import Floats, Indices, Mask, all_true
from armstream.policies.base import Regions
from armstream.policies.offers import Divide, Menu
from armstream_schemas import Placement


class Randomness(Protocol):
    """A numpy Generator, or anything else that gives numbers in [0, 1).

    A batch asks once, and the first axis is its rows in order, so each row can have its own seed.
    With no shape it gives a plain number, which is the one that the shape (1, 1) would hold.
    """

    @overload
    def random(self, /) -> float: ...
    @overload
    def random(self, shape: tuple[int, ...], /) -> Floats: ...


def with_floor(shares: Floats, eligible: Mask, floor: float) -> Floats:
    """Spread the share `floor` of each row evenly over its eligible arms."""
    if not floor:
        return shares
    mixed: Floats = (1 - floor) * shares
    if all_true(eligible):
        mixed += floor / eligible.shape[-1]
    else:
        mixed += eligible * (floor / eligible.sum(-1, keepdims=True))
    return mixed


def with_probes(shares: Floats, probes: Floats) -> Floats:
    """Give each arm its share of `probes`, and divide the rest as before."""
    mixed: Floats = shares * (1 - probes.sum(axis=-1, keepdims=True)) + probes
    return mixed


class Distribution:
    """The probabilities of some arms, ready for many draws. One of zero is never drawn."""

    def __init__(self, arms: list[str], probabilities: Floats) -> None:
        numbers = probabilities.astype(float, copy=False)
        # These are Python's own arrays, because numpy's are slow to read one number from.
        self._arms, self._probabilities = arms, array("d", numbers.tobytes())
        self._ends = array("d", np.add.accumulate(numbers).tobytes())

    def draw(self, count: int, rng: Randomness) -> Picks:
        arms, ends = self._arms, self._ends
        if count == 1:
            column = bisect(ends, rng.random() * ends[-1])
            probability = self._probabilities[column]
            return Picks([arms[column]], [probability if probability < 1 else 1.0])
        drawn = np.frombuffer(ends).searchsorted(rng.random((count, 1))[:, 0] * ends[-1], "right")
        probabilities = np.minimum(np.frombuffer(self._probabilities)[drawn], 1.0)
        return Picks([arms[column] for column in drawn.tolist()], probabilities.tolist())


def fill_positions(menu: Menu, chances_of: Divide, points: Floats) -> Picks:
    """Fill each row's positions from the top, each from the arms that are left.

    `points` are random, in [0, 1), with a column for each position.
    """
    left, rows = menu.real, np.arange(len(points))
    columns: list[list[int]] = []
    probabilities: list[list[float]] = []
    for position in range(min(points.shape[1], left.shape[1])):
        if position:
            left = left.copy()
            left[rows, columns[-1]] = False
            # A row that has run out of arms draws again, and that draw is not used.
            left[:, 0] |= ~left.any(axis=1)
        chances = chances_of(left)
        drawn = draw_rows(chances, points[:, position])
        columns.append(drawn.tolist())
        probabilities.append(np.minimum(chances[rows, drawn], 1.0).tolist())
    firsts = list(map(getitem, menu.arms, columns[0]))
    if points.shape[1] == 1:
        return Picks(firsts, probabilities[0])
    by_row = zip(menu.arms, zip(*columns, strict=True), *probabilities, strict=True)
    rankings = [
        list(map(Placement, map(arms.__getitem__, own[: len(arms)]), own_chances))
        for arms, own, *own_chances in by_row
    ]
    return Picks(firsts, probabilities[0], rankings)


def in_order(blocks: list[Indices | slice], parts: list[Picks], count: int) -> Picks:
    """Join the picks for some blocks of rows, which together are a batch of `count`."""
    if len(blocks) == 1 and isinstance(blocks[0], slice):
        return parts[0]
    order = np.concatenate([np.arange(count)[block] for block in blocks]).argsort().tolist()

    def joined(field: str) -> list[Any]:
        values = [value for picks in parts for value in getattr(picks, field)]
        return values and [values[place] for place in order]

    return Picks(joined("arms"), joined("probabilities"), joined("rankings"))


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
