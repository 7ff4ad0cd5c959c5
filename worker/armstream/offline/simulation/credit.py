"""Rewards by unit: one goes to a decision of its unit, which need not be the one that earned it."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from armstream.policies.arrays import Floats
from armstream_schemas.experiment import RewardSettings

# Only rewards above zero are sent, so a zero so far means that none has come.
_COMBINE: dict[str, Callable[[float, float], float]] = {
    "first": lambda so_far, reward: so_far or reward,
    "last": lambda so_far, reward: reward,
    "sum": lambda so_far, reward: min(so_far + reward, 1.0),
    "max": max,
}


class _Open(NamedTuple):
    number: int
    rewards: Floats
    row: int


class Credit:
    """Times are in rounds."""

    def __init__(self, settings: RewardSettings, window: int) -> None:
        self._window = window
        self._pick = 0 if settings.by_unit == "first" else -1
        self._combine = _COMBINE[settings.combine]
        self._open: defaultdict[str, deque[_Open]] = defaultdict(deque)
        self._arrivals: list[tuple[float, str, float]] = []

    def open(self, start: int, units: Sequence[str], earned: Floats, waits: Floats) -> Floats:
        """Take in a batch of decisions. The rewards that it returns fill in as time advances."""
        rewards = np.zeros(len(units))
        for row, unit in enumerate(units):
            self._open[unit].append(_Open(start + row, rewards, row))
        for row in np.flatnonzero(earned).tolist():
            heapq.heappush(self._arrivals, (start + row + waits[row], units[row], earned[row]))
        return rewards

    def advance_to(self, number: int) -> None:
        """Credit the rewards that came before a round."""
        while self._arrivals and self._arrivals[0][0] < number:
            time, unit, reward = heapq.heappop(self._arrivals)
            its = self._open.get(unit, ())
            if covering := [it for it in its if it.number <= time <= it.number + self._window]:
                _, rewards, row = covering[self._pick]
                rewards[row] = self._combine(rewards[row], reward)

    def close(self, units: Sequence[str]) -> None:
        """Forget the oldest batch."""
        for unit in units:
            self._open[unit].popleft()
            if not self._open[unit]:
                del self._open[unit]
