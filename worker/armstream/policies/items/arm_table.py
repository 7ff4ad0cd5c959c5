"""Sums for arms that come and go."""

from typing import Any

import numpy as np

from armstream.policies.arrays import Floats, Stateful
from armstream.policies.checks import need, need_array

# A full table is cut to this share, so that a flood of names does not rebuild it for each one.
_KEPT_SHARE = 0.9


class ArmTable(Stateful):
    """A row of sums for each of at most `room` arms. The last row is zeros, for unknown arms."""

    stored = ("arms", "sums", "times")

    def __init__(self, columns: int, room: int) -> None:
        self.arms: list[Any] = []
        self.sums = np.zeros((1, columns))
        self.times = np.zeros(0, np.int64)
        self._room = room
        self._places: dict[Any, int] = {}

    def restore(self, state: dict[str, Any]) -> None:
        columns = self.sums.shape[1]
        super().restore(state)
        self._index()
        need(len(self._places) == len(self.arms), "arms")
        need_array(self.sums, "sums", (len(self.arms) + 1, columns))
        need_array(self.times, "times", (len(self.arms),), np.int64)

    def get(self, arms: list[Any]) -> Floats:
        """The sums, with a column for each arm."""
        place = self._places.get
        return self.sums[[place(arm, -1) for arm in arms]].T

    def add(self, arms: list[Any], sums: Floats, now: int) -> None:
        """`sums` has a column for each of `arms`, which may repeat."""
        if new := [arm for arm in dict.fromkeys(arms) if arm not in self._places]:
            self._places.update((arm, at) for at, arm in enumerate(new, len(self.arms)))
            self.arms += new
            self.sums = np.vstack([self.sums, np.zeros((len(new), len(sums)))])
            self.times = np.concatenate([self.times, np.zeros(len(new), np.int64)])
        places = np.fromiter(map(self._places.__getitem__, arms), np.intp, len(arms))
        for column, values in zip(self.sums.T, sums, strict=True):
            np.add.at(column, places, values)
        self.times[places] = now
        if len(self.arms) > self._room:
            self._keep(np.sort(self.times.argsort(stable=True)[-int(self._room * _KEPT_SHARE) :]))

    def forget(self, before: int) -> None:
        if (self.times < before).any():
            self._keep(np.flatnonzero(self.times >= before))

    def _keep(self, places: Any) -> None:
        self.arms = [self.arms[at] for at in places.tolist()]
        self.sums, self.times = self.sums[np.append(places, -1)], self.times[places]
        self._index()

    def _index(self) -> None:
        self._places = {arm: at for at, arm in enumerate(self.arms)}
