"""Pulls and rewards of each arm, by name. Removed arms are remembered, after the live ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armstream.policies.arrays import NEW, Floats, Indices, Stateful, rearranged
from armstream.policies.base import Evidence
from armstream.policies.checks import HUGE, need


class ArmSums(Stateful):
    stored = ("names", "sums", "pending", "tried")

    def __init__(self) -> None:
        self.names: list[str] = []
        self.index: dict[str, int] = {}
        # For each arm: outcomes, their sum and the sum of their squares. These fade.
        self.sums: Floats = np.zeros((0, 3))
        # A list, because adding to a few entries is the commonest call and numpy is slower at it.
        self.pending: list[int] = []
        self.tried = np.zeros(0, bool)

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need(type(self.names) is list and set(map(type, self.names)) == {str}, "names of arms")
        need(type(self.pending) is list, "pending pulls")
        arms = len(self.names)
        self.index = dict(zip(self.names, range(arms), strict=True))
        need(len(self.index) == len(self.pending) == arms, "number of arms")
        need(min(self.pending) >= 0 and sum(self.pending) <= HUGE, "pending pulls")
        need(self.tried.shape == (arms,) and self.tried.dtype == bool, "tried arms")
        need(self.sums.shape == (arms, 3) and self.sums.dtype == float, "shape of the sums")
        # Rewards lie in [0, 1], so each of an arm's sums is at most the one before it.
        rows = self.sums.tolist()
        need(all(0 <= squares <= total <= count <= HUGE for count, total, squares in rows), "sums")

    def arrange(self, live: Sequence[str], met: Sequence[str], retired: int) -> Indices | None:
        """Put `live` first, then `met`, then up to `retired` others. Returns the order, if new."""
        if live == self.names and not met:
            return None
        first = dict.fromkeys([*live, *met])
        others = [name for name in self.names if name not in first]
        names = [*first, *others[: max(0, retired - len(met))]]
        if names == self.names:
            return None
        order = np.array([self.index.get(name, NEW) for name in names], np.intp)
        self.names, self.index = names, {name: i for i, name in enumerate(names)}
        self.sums, self.tried = rearranged(self.sums, order), rearranged(self.tried, order)
        self.pending = [0 if old == NEW else self.pending[old] for old in order.tolist()]
        return order

    def release(self, arms: Indices) -> None:
        left = np.subtract(self.pending, np.bincount(arms, minlength=len(self.names)))
        self.pending = np.maximum(left, 0).tolist()

    def add(self, arms: Indices, rewards: Floats, weights: Floats) -> None:
        size, weighted = len(self.names), weights * rewards
        self.sums[:, 0] += np.bincount(arms, weights, size)
        self.sums[:, 1] += np.bincount(arms, weighted, size)
        self.sums[:, 2] += np.bincount(arms, weighted * rewards, size)
        self.tried[arms] = True

    def evidence(self, arms: int) -> Evidence:
        """Of the first `arms` arms."""
        sums = self.sums[:arms]
        return Evidence(sums[:, 0], sums[:, 1], sums[:, 2], np.array(self.pending[:arms], float))
