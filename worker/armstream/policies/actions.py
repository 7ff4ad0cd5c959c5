"""Continuous arms: between the user's units and the unit box that a policy works in."""

import numpy as np
from numpy.typing import ArrayLike

from armstream.policies.arrays import Floats, Indices
from armstream_schemas import Experiment

# To name a winner, the range of each action is cut into so many parts, by the number of actions.
_PARTS = {1: 5, 2: 3}


class ActionSpace:
    """An action with a `step` has equal cells, one for each value that it can take."""

    def __init__(self, experiment: Experiment) -> None:
        actions = experiment.actions.values()
        self._min = np.array([action.min for action in actions], float)
        self._max = np.array([action.max for action in actions], float)
        self._step = np.array([action.step or 0 for action in actions], float)
        self._stepped = self._step > 0
        steps = (self._max - self._min) / np.where(self._stepped, self._step, np.inf)
        self.cells: Floats = np.floor(steps + 1e-9) + self._stepped
        self._span = np.where(self._stepped, self.cells * self._step, self._max - self._min)
        self.volume = float(self._span.prod())
        parts = _PARTS.get(len(actions), 2)
        self._parts = np.where(self._stepped, np.minimum(self.cells, parts), parts).astype(np.intp)
        self.part_count = int(self._parts.prod())

    def to_user(self, points: Floats) -> Floats:
        cell = np.minimum(np.floor(points * self.cells), self.cells - 1)
        # Rounding turns 0.30000000000000004 into the 0.3 that the user meant.
        stepped = np.round(self._min + cell * self._step, 12)
        actions: Floats = np.where(self._stepped, stepped, self._min + points * self._span)
        return actions.clip(self._min, self._max)

    def to_unit(self, actions: ArrayLike) -> Floats:
        given = np.asarray(actions, float).reshape(-1, len(self._min))
        points: Floats = ((given - self._min + self._step / 2) / self._span).clip(0, 1)
        return points

    def parts_of(self, actions: ArrayLike) -> tuple[Indices, Floats]:
        """The number of the part of the range that each action is in, and that part's volume.

        A part holds whole steps, so the parts of an action with a `step` may differ in size.
        """
        cells = np.where(self._stepped, self.cells, self._parts).astype(np.intp)
        cell = np.minimum((self.to_unit(actions) * cells).astype(np.intp), cells - 1)
        part = cell * self._parts // cells
        first, after = (np.ceil(edge * cells / self._parts) for edge in (part, part + 1))
        numbers = np.ravel_multi_index(tuple(part.T), tuple(self._parts))
        return np.asarray(numbers), self.volume * ((after - first) / cells).prod(axis=1)
