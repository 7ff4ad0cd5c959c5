"""What all rewards have in common: their size, their noise, and the effect of each position."""

from typing import Any

import numpy as np

from armstream.policies.arrays import TINY, Floats, Indices, Stateful
from armstream.policies.checks import need_array
from armstream.policies.offers import Shown
from armstream_schemas import limits

# A position is like the first until it has earned about so many typical rewards.
_POSITION_PRIOR = 5
_LARGEST_EFFECT = 100


class Scale(Stateful):
    """A position multiplies the mean reward by its effect. The first position's is 1."""

    stored = ("sums", "by_position")

    def __init__(self) -> None:
        # Of the effects, the rewards' sizes, their squares, and the squares of their errors.
        self.sums: Floats = np.zeros(4)
        # What each position earned, and what its arms would have earned in the first.
        self.by_position: Floats = np.zeros((2, limits.POSITIONS))

    def restore(self, state: dict[str, Any]) -> None:
        for name in self.stored:
            need_array(state[name], name, getattr(self, name).shape, low=0)
        super().restore(state)

    @property
    def outcomes(self) -> float:
        """How many there were, each counted by its position's effect."""
        return float(self.sums[0])

    @property
    def typical(self) -> float:
        """The size of a reward that is not zero: 1 for a click."""
        return float(self.sums[2] / self.sums[1]) if self.sums[1] > TINY else 1.0

    @property
    def noise(self) -> float:
        """The variance of one reward about its prediction."""
        return float(self.sums[3] + self.typical**2) / (self.outcomes + 4) + TINY**2

    @property
    def rarity(self) -> float:
        """How many outcomes tell as much as one toss of a coin: about 100 if 1% click."""
        mean = float(self.sums[1] + self.typical) / (self.outcomes + 2)
        return min(max(self.noise / (mean**2 + TINY**2), 1), 1e6)

    def observe(self, shown: Shown, names: Indices, predicted: Floats, weights: Floats) -> Floats:
        """Learn from rewards and what was predicted for the first position. Returns the effects."""
        positions, rewards = np.minimum(shown.positions, limits.POSITIONS - 1), shown.rewards
        if self.outcomes < TINY:
            predicted = _first_guess(np.unique(names, return_inverse=True)[1], positions, rewards)
        # Early predictions were poor, and confused an arm with its position: they count less.
        self.by_position *= (self.outcomes / (self.outcomes + weights.sum() + TINY)) ** 2
        for sums, values in zip(self.by_position, (rewards, predicted), strict=True):
            sums += np.bincount(positions, weights * np.maximum(values, 0), limits.POSITIONS)
        self.sums[1:3] += weights @ np.abs(rewards), weights @ rewards**2
        effects = self.effects(positions)
        errors = rewards - effects * predicted.clip(-1, 1)
        self.sums[::3] += weights @ effects, weights @ errors**2
        return effects

    def effects(self, positions: Indices) -> Floats:
        earned, expected = self.by_position
        prior = _POSITION_PRIOR * self.typical + TINY
        ratios = (earned + prior) / (expected + prior)
        effects: Floats = (ratios / ratios[0]).clip(1 / _LARGEST_EFFECT, _LARGEST_EFFECT)
        return effects[np.minimum(positions, limits.POSITIONS - 1)]

    def fade(self, factor: float) -> None:
        self.sums *= factor
        self.by_position *= factor


def _first_guess(names: Indices, positions: Indices, rewards: Floats) -> Floats:
    """Stands in for predictions while there are none, by fitting names and positions in turn.

    A log may have put its best arms first, and their merit must not pass for the position's.
    """
    gains = np.maximum(rewards, 0)
    mean, prior = gains.mean(), _POSITION_PRIOR * gains.max() + TINY

    def factors(keys: Indices, others: Floats) -> Floats:
        earned, expected = np.bincount(keys, gains), np.bincount(keys, mean * others)
        ratios: Floats = ((earned + prior) / (expected + prior))[keys]
        return ratios

    of_names = np.ones(len(rewards))
    for _ in range(10):
        of_names = factors(names, factors(positions, of_names))
    guess: Floats = rewards.mean() * of_names
    return guess
