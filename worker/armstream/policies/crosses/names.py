"""What an arm's name tells that its features do not, for a bounded number of names."""

from collections.abc import Collection, Iterable
from itertools import repeat
from typing import Any

import numpy as np

from armstream.policies.arrays import NEW, Floats, Indices, Stateful
from armstream.policies.checks import need, need_array
from armstream.policies.crosses.fits import Fits

# A name's activity halves whenever so many outcomes are learned for each name that fits.
_ACTIVITY_HALF_LIFE = 10


class Names(Stateful):
    """A fit for each name, and a blank one, last, for all that are unknown (row NEW)."""

    stored = ("names", "activity", "seen", "fits")

    def __init__(self, terms: int, limit: int, forget_after: int) -> None:
        self._limit, self._forget_after = limit, forget_after
        self.names: list[str] = []
        self.activity: Floats = np.zeros(0)
        self.seen: Floats = np.zeros(0)
        self.fits = Fits(1, terms)
        self._rows: dict[str, int] = {}

    def restore(self, state: dict[str, Any]) -> None:
        self.names, self.activity, self.seen = state["names"], state["activity"], state["seen"]
        count = len(self.names)
        self._rows = dict(zip(self.names, range(count), strict=True))
        need(isinstance(self.names, list) and set(map(type, self.names)) <= {str}, "names")
        need(len(self._rows) == count <= self._limit, "number of names")
        need_array(self.activity, "activity", (count,), low=0)
        need_array(self.seen, "times", (count,))
        self.fits.restore(state["fits"], count + 1)

    def rows(self, names: Iterable[str]) -> Indices:
        return np.fromiter(map(self._rows.get, names, repeat(NEW)), np.intp)

    def admit(self, names: list[str], times: Indices, declared: Collection[str]) -> Indices:
        """Note an outcome for each name, and return its row, or NEW if there is no room for it.

        The least active names make room, so a flood of new ones displaces mostly itself.
        """
        known, rows = len(self.names), self.rows(names)
        fresh: dict[str, int] = {}
        for at in np.flatnonzero(rows == NEW).tolist():
            rows[at] = fresh.setdefault(names[at], known + len(fresh))
        activity = np.bincount(rows, minlength=known).astype(float)
        activity[:known] += self.activity * 0.5 ** (len(rows) / _ACTIVITY_HALF_LIFE / self._limit)
        seen = np.append(self.seen, np.zeros(len(fresh)))
        seen[rows] = times
        # The earliest time, so that one wrong clock does not make all the others look quiet.
        claims = np.where(seen < times.min() - self._forget_after, -1.0, activity)
        everyone = self.names + list(fresh)
        if declared:
            claims[[name in declared for name in everyone]] = np.inf
        kept = np.flatnonzero(claims >= 0)
        if len(kept) > self._limit:
            kept = np.sort(np.argsort(-claims, kind="stable")[: self._limit])
        self.activity, self.seen = activity[kept], seen[kept]
        if not fresh and len(kept) == known:
            return rows
        self.names = [everyone[row] for row in kept.tolist()]
        self._rows = dict(zip(self.names, range(len(kept)), strict=True))
        self.fits.rearrange(np.append(np.where(kept < known, kept, NEW), NEW))
        return self.rows(names)
