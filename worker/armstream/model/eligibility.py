"""Which arms a context may be given: those that it offers, and that are inside their dates."""

import math
from collections.abc import Collection, Sequence
from itertools import chain, repeat

import numpy as np

from armstream.policies.arrays import Indices, Mask
from armstream_schemas import Experiment

Offer = Collection[str] | None


class Eligibility:
    """`available` and `alive` are for the time last given to `advance`."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._names = experiment, experiment.arm_names
        self._columns = {name: column for column, name in enumerate(self._names)}
        self._since, self._until = math.inf, -math.inf

    def advance(self, now: int) -> Mask:
        """Returns `alive`, which stays the same object until an arm starts or ends."""
        if not self._since <= now < self._until:
            out = self._experiment.out_of_date(now)
            self.available = [name for name in self._names if name not in out]
            self._available_set = frozenset(self.available)
            self.alive: Mask = np.array([name not in out for name in self._names], bool)
            changes = [-math.inf, *chain(*self._experiment.lifetimes.values()), math.inf]
            self._since = max(moment for moment in changes if moment <= now)
            self._until = min(moment for moment in changes if moment > now)
        return self.alive

    def cleaned(self, offers: Sequence[Offer]) -> list[frozenset[str]]:
        """The eligible arms of each offer. None offers every arm."""
        available = self._available_set
        return [available if offer is None else available.intersection(offer) for offer in offers]

    def numbered(self, offers: Sequence[frozenset[str]]) -> tuple[Indices, Mask]:
        """Each cleaned offer's arms in order, in rows that are padded; and which cells are real."""
        sizes, last = np.fromiter(map(len, offers), np.intp, len(offers)), len(self._names) - 1
        real = np.arange(sizes.max()) < sizes[:, None]
        arms = np.full(real.shape, last)
        arms[real] = np.fromiter(map(self._columns.get, chain.from_iterable(offers)), np.intp)
        arms.sort(axis=1)
        return arms, real

    def mask(self, offers: Sequence[Offer]) -> Mask:
        """A row for each offer, and a column for each arm. None offers every arm."""
        unknown = len(self._names)
        names = [offer or () for offer in offers]
        columns = map(self._columns.get, chain.from_iterable(names), repeat(unknown))
        rows = np.arange(len(offers)).repeat(list(map(len, names)))
        offered = np.zeros((len(offers), unknown + 1), bool)
        offered[rows, np.fromiter(columns, np.intp, len(rows))] = True
        offered[[offer is None for offer in offers]] = True
        return offered[:, :unknown] & self.alive
