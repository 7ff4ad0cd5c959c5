"""How far rewards stray from a model's estimates. Exploration is in proportion to it."""

import math
from typing import Any

from armstream.policies.arrays import Floats, Stateful
from armstream.policies.checks import need_numbers

# Until there are outcomes, the noise is the most that a reward in [0, 1] can have.
_GUESS, _GUESSED = 0.5, 10


class Noise(Stateful):
    stored = ("count", "squares")

    def __init__(self) -> None:
        self.count = self.squares = 0.0

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need_numbers((self.count, self.squares), "noise")

    @property
    def size(self) -> float:
        return math.sqrt((self.squares + _GUESSED * _GUESS**2) / (self.count + _GUESSED))

    def add(self, errors: Floats, spreads: Floats, weights: Floats) -> None:
        """Take in the errors of estimates made before the outcomes were learned."""
        self.count += float(weights.sum())
        self.squares += float(weights @ (errors**2 / (1 + spreads**2)))

    def fade(self, factor: float) -> None:
        self.count *= factor
        self.squares *= factor
