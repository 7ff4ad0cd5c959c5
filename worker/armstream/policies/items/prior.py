"""What the other items say about one: a hierarchical prior, and the posterior that follows.

An arm's mean is its item's `base` plus some `unit`s: the effect that the arm has on all items,
and a part of its own. For rare clicks the unit is the base, so effects are relative.
"""

from typing import NamedTuple

import numpy as np

from armstream.policies.arrays import TINY, Floats, Indices
from armstream.policies.items.rows import variation

# The variance of an arm's own part, in units: arms of one item differ by about half their mean.
OWN_VARIANCE = 0.25
# The experiment's variance counts as at least so many outcomes of each item.
_LEAST_OUTCOMES = 4
_LOWEST_EFFECT = -0.9


class Arms(NamedTuple):
    """The evidence on some items, one entry an arm."""

    owners: Indices
    counts: Floats
    totals: Floats
    effects: Floats
    # How far each effect may be from the truth for this item, as a variance in units.
    doubts: Floats


class Level(NamedTuple):
    """One entry an item. `variance` is that of a single reward."""

    base: Floats
    unit: Floats
    variance: Floats


def overall_sums(rewards: Floats, weights: Floats, nothing: float) -> Floats:
    """What `Prior` needs of some outcomes."""
    gains = rewards - nothing
    terms = np.ones(len(rewards)), rewards, rewards**2, np.maximum(gains, 0), np.maximum(-gains, 0)
    sums: Floats = np.array(terms) @ weights
    return sums


class Prior:
    """From the sums over all items. `nothing` is the scaled reward when nothing happens."""

    def __init__(self, overall: Floats, nothing: float) -> None:
        count, total, squares, gains, losses = overall.tolist()
        size, explained = (squares + TINY) / (total + TINY), total * total / max(count, TINY)
        self._mean = min(max((total + size) / (count + 2), TINY), 1 - TINY)
        self._ratio = (max(squares - explained, 0) + size**2) / (max(total - explained, 0) + size)
        self._nothing = nothing
        # Where gains and losses cancel, a mean near nothing does not mean that arms are alike.
        self._cancelled = (2 * min(gains, losses) + size) / (count + 2)
        self._as_clicks = self._mean * (1 - self._mean)
        # The outcomes after which an item's own mean weighs as much as the experiment's.
        self._outcomes = self._ratio * self._as_clicks / self._unit(np.array(self._mean)) ** 2

    def level(self, arms: Arms, ratios: Floats) -> Level:
        """`ratios` has each item's variance over that of clicks."""
        owners, items = arms.owners, len(ratios)
        count = np.bincount(owners, arms.counts, items) + self._outcomes
        mean = (np.bincount(owners, arms.totals, items) + self._outcomes * self._mean) / count
        mean = mean.clip(TINY, 1 - TINY)
        # An item that has mostly shown good arms is not as good as its mean.
        effect = np.bincount(owners, arms.counts * arms.effects, items) / count
        unit = self._unit(mean) / (1 + effect)
        _, as_clicks = variation(owners, arms.counts, arms.totals, items)
        weight = max(self._outcomes, _LEAST_OUTCOMES) * self._as_clicks
        ratio = (ratios * as_clicks + self._ratio * weight) / (as_clicks + weight)
        base = _near(mean - unit * effect, mean)
        return Level(base, unit, ratio * base * (1 - base))

    def posterior(self, arms: Arms, level: Level) -> tuple[Floats, Floats]:
        """The two parameters of each arm's Beta posterior."""
        base, unit, variance = (it[arms.owners] for it in level)
        ratio, mean = variance / (base * (1 - base)), _near(base + unit * arms.effects, base)
        strength = mean * (1 - mean) / (self._unit(mean) ** 2 * arms.doubts)
        wins = strength * mean + arms.totals / ratio
        return wins, strength * (1 - mean) + np.maximum(arms.counts - arms.totals, 0) / ratio

    def _unit(self, mean: Floats) -> Floats:
        unit: Floats = np.minimum(np.abs(mean - self._nothing) + self._cancelled, mean * (1 - mean))
        return unit


def lessons(owners: Indices, counts: Floats, totals: Floats, level: Level) -> Floats:
    """What each arm of an item says of that arm's effect: a weight, and the effect times it.

    However busy an item is, its own part limits its weight. So the effect is of many items.
    """
    base, unit, variance = (it[owners].astype(float) for it in level)
    per_reward = unit / np.maximum(variance, TINY**2)
    precision, excess = counts * unit * per_reward, (totals - counts * base) * per_reward
    limited: Floats = np.array([precision, excess]) / (1 + OWN_VARIANCE * precision)
    return limited


def effects_of(lessons: Floats) -> tuple[Floats, Floats]:
    """From each arm's sums of `lessons`: its effect, and the doubt. A new arm has the most."""
    weight, excess = np.maximum(lessons[0], 0), lessons[1]
    effects = np.maximum(excess / (weight + 1), _LOWEST_EFFECT)
    return effects, OWN_VARIANCE + 1 / (np.maximum(weight + excess, 0) + 1)


def _near(value: Floats, mean: Floats) -> Floats:
    """Keep a mean that effects have moved well inside (0, 1)."""
    return np.minimum(np.maximum(value, 0.05 * mean), 0.95 + 0.05 * mean)
