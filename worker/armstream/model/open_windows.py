"""`learn: early`: what decisions say before their windows close.

A pull of a given age counts as the share of an outcome that its arm's rewards have reached by
that age. Each arm has its own delay curve, so that a slow arm is not taken for a bad one.
"""

import numpy as np

from armstream.policies.arrays import TINY, Floats, Indices, Stateful, rearranged
from armstream.policies.base import Evidence
from armstream.policies.checks import need_array

# Delays in ms, each bin 1.41 times as long as the last, up to ten years.
_EDGES = np.append(0.0, 2 ** (np.arange(78) / 2))
_BINS = len(_EDGES) - 1
_COHORTS = 128
# An arm's curve comes from its closed windows once they hold this many rewards.
_ENOUGH = 20
# Each curve starts with this many rewards, spread evenly over the window. To start from the other
# arms' curve would count a slow arm's young pulls as failures.
_PRIOR = 2
_SLOWEST_FALL = 0.9


class OpenWindows(Stateful):
    stored = ("hinted", "closed", "arrived", "times", "pulls")

    def __init__(self) -> None:
        self.hinted: Floats = np.zeros(0)
        # Rewards by arm and delay: in closed windows, and as they arrived in open ones.
        self.closed: Floats = np.zeros((0, _BINS))
        self.arrived: Floats = np.zeros((0, _BINS))
        # Recent pulls in cohorts: each one's time, and its pulls by arm.
        self.times: Floats = np.zeros(0)
        self.pulls: Floats = np.zeros((0, 0))

    def check(self, arms: int) -> None:
        need_array(self.hinted, "early rewards", (arms,))
        for delays in (self.closed, self.arrived):
            need_array(delays, "delays", (arms, _BINS), low=0)
        need_array(self.times, "times of pulls", (len(self.times),))
        need_array(self.pulls, "recent pulls", (arms, len(self.times)), low=0)

    def rearrange(self, order: Indices) -> None:
        for name in ("hinted", "closed", "arrived", "pulls"):
            setattr(self, name, rearranged(getattr(self, name), order))

    def fade(self, factor: float) -> None:
        self.closed *= factor
        self.arrived *= factor

    def open(self, arms: Indices, counts: list[int], time: int, window: int) -> None:
        if len(self.times) >= _COHORTS:
            self._merge_cohorts(window)
        cohort = np.bincount(arms, counts, len(self.hinted))
        self.times = np.append(self.times, time)
        self.pulls = np.column_stack([self.pulls, cohort])

    def hint(self, arms: Indices, changes: Floats, ages: Floats) -> None:
        np.add.at(self.hinted, arms, changes)
        np.add.at(self.arrived, (arms, _bin(ages)), changes > 0)

    def close(self, arms: Indices, hinted: Floats) -> None:
        np.subtract.at(self.hinted, arms, hinted)
        np.maximum(self.hinted, 0, out=self.hinted)

    def measure(self, arms: Indices, delays: Floats) -> None:
        """Take in the delays of rewards whose windows have closed."""
        np.add.at(self.closed, (arms, _bin(delays)), 1)

    def add_to(self, closed: Evidence, now: int, window: int) -> Evidence:
        """The evidence of closed windows, with that of open ones added."""
        arms = len(closed.outcomes)
        ages = np.maximum(now - self.times, 0)
        bins, pulls = _bin(ages), self.pulls[:arms]
        rewards = self._rewards_by_delay(closed.pulls, ages, bins, window)
        if not rewards.any():
            return closed
        curve = rewards + _PRIOR * _spread(0, window)
        curve /= curve.sum(axis=1, keepdims=True)
        into_bin = np.minimum((ages - _EDGES[bins]) / (_EDGES[bins + 1] - _EDGES[bins]), 1)
        to_come = 1 - curve.cumsum(axis=1)[:, bins] + curve[:, bins] * (1 - into_bin)
        unripe = np.minimum((pulls * to_come).sum(axis=1), closed.pending)
        hinted = np.minimum(self.hinted[:arms], closed.pending)
        ripe = np.maximum(closed.pending - unripe, hinted)
        size = (closed.squares + TINY) / (closed.total + TINY)
        return Evidence(
            closed.outcomes + ripe,
            closed.total + hinted,
            closed.squares + hinted * size,
            closed.pending - ripe,
        )

    def _rewards_by_delay(self, pulls: Floats, ages: Floats, bins: Indices, window: int) -> Floats:
        """Closed windows' delays. Until there are enough, the arrivals so far stand in."""
        arms = len(pulls)
        closed = self.closed[:arms]
        measured = closed.sum(axis=1, keepdims=True) >= _ENOUGH
        if measured.all():
            return closed
        # Long delays are under-counted, as young pulls cannot have shown them yet.
        later = np.arange(_BINS) - bins[:, None]
        too_young = self.pulls[:arms] @ np.clip(later + 0.5, 0, 1)
        reached = np.maximum(1 - too_young / np.maximum(pulls, 1)[:, None], 0.1)
        seen = self.arrived[:arms] / reached
        oldest = np.where(self.pulls[:arms] > 0, ages, 0).max(axis=1, initial=0, keepdims=True)
        return np.where(measured, closed, seen + _unseen_tail(seen, oldest, window))

    def _merge_cohorts(self, window: int) -> None:
        """Join cohorts of like age, and drop those whose rewards are all in."""
        ages = self.times.max() - self.times
        _, cohort = np.unique(_bin(ages), return_inverse=True)
        joins = (cohort[:, None] == np.arange(cohort.max() + 1)) & (ages < window)[:, None]
        sizes = self.pulls.sum(axis=0)
        joins = joins[:, sizes @ joins > 0]
        self.times = (sizes * self.times) @ joins / (sizes @ joins)
        self.pulls = self.pulls @ joins


def _unseen_tail(seen: Floats, oldest: Floats, window: int) -> Floats:
    """Rewards with delays that no pull is old enough to show, if arrivals go on falling as they do.

    The fall is from the first third of each arm's oldest age to the second.
    """
    first, both = (
        (seen * np.clip((oldest * part - _EDGES[:-1]) / np.diff(_EDGES), 0, 1)).sum(axis=1)
        for part in (1 / 3, 2 / 3)
    )
    fall = np.minimum((both - first + 0.5) / (first + 1), _SLOWEST_FALL)
    unseen: Floats = np.maximum(both / (1 - fall**2) - seen.sum(axis=1), 0)
    return unseen[:, None] * _spread(oldest, np.minimum(3 * oldest, window))


def _spread(start: Floats | int, end: Floats | int) -> Floats:
    """Each bin's share of the delays from `start` to `end`: all zero if there are none."""
    widths = np.diff(np.clip(_EDGES, start, end))
    shares: Floats = widths / (widths.sum(axis=-1, keepdims=True) + TINY)
    return shares


def _bin(delays: Floats) -> Indices:
    return _EDGES[1:-1].searchsorted(delays, side="right")
