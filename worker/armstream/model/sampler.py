"""The one place where arms and actions are drawn, so a logged probability is the true one."""

import numpy as np

from armstream.policies.arrays import Floats, Indices, Mask
from armstream.policies.base import Regions


def with_floor(shares: Floats, eligible: Mask, floor: float) -> Floats:
    """Spread the share `floor` of each row evenly over its eligible arms."""
    if not floor:
        return shares
    mixed: Floats = (1 - floor) * shares + eligible * (floor / eligible.sum(-1, keepdims=True))
    return mixed


def draw_alike(cumulative: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Draw `count` arms from one distribution. An arm of probability zero is never drawn."""
    points: Floats = rng.random(count) * cumulative[-1]
    return cumulative.searchsorted(points, side="right")


def draw_rows(probabilities: Floats, rng: np.random.Generator) -> Indices:
    """Draw one arm for each row."""
    cumulative = probabilities.cumsum(axis=1)
    points = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
    arms: Indices = (cumulative > points).argmax(axis=1)
    return arms


def draw_actions(
    regions: Regions, count: int, floor: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw a point of the unit box for each row, and give the density that it was drawn with."""
    rows, low, high, shares = regions
    # Each row's shares sum to 1, so row i owns the stretch from i to i + 1 of their running sum.
    each = np.arange(count)
    chosen = shares.cumsum().searchsorted(each + rng.random(count), side="right")
    chosen = chosen.clip(rows.searchsorted(each), rows.searchsorted(each, side="right") - 1)
    points = rng.random((count, low.shape[1]))
    guided = rng.random(count) >= floor
    points[guided] = (low[chosen] + points * (high - low)[chosen])[guided]
    inside = ((low <= points[rows]) & (points[rows] < high)).all(axis=1)
    density = np.bincount(rows, inside * shares / (high - low).prod(axis=1), count)
    return points, floor + (1 - floor) * density
