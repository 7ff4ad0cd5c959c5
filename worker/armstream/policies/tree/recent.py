"""A tree's latest outcomes, from which the two halves of a split leaf start."""

import numpy as np

from armstream.policies.arrays import NEW, Encoded, Floats, Indices, Stateful
from armstream.policies.checks import need_array

KEPT = 2048


class Recent(Stateful):
    stored = ("leaves", "x", "rewards", "weights")

    def __init__(self, width: int) -> None:
        self._width = width
        self.leaves: Indices = np.zeros(0, np.intp)
        self.x: Encoded = np.zeros((0, width), np.float32)
        self.rewards: Floats = np.zeros(0)
        self.weights: Floats = np.zeros(0)

    def check(self, leaves: int) -> None:
        rows = len(self.leaves)
        need_array(self.leaves, "recent leaves", (rows,), np.intp, low=0, high=leaves - 1)
        # NaN is a missing feature here.
        need_array(np.fmax(self.x, 0), "recent contexts", (rows, self._width), np.float32)
        need_array(self.rewards, "recent outcomes", (rows,), low=0, high=1)
        # An outcome counts for more than 1 in a position that earns more than the first.
        need_array(self.weights, "recent weights", (rows,), low=0)

    def add(self, leaves: Indices, x: Encoded, rewards: Floats, weights: Floats) -> None:
        for name, new in zip(self.stored, (leaves, x, rewards, weights), strict=True):
            setattr(self, name, np.concatenate([getattr(self, name), new])[-KEPT:])

    def renumber(self, places: Indices) -> None:
        """Leaf i is now leaf `places[i]`, or gone."""
        self.leaves = places[self.leaves]
        kept = self.leaves != NEW
        for name in self.stored:
            setattr(self, name, getattr(self, name)[kept])
