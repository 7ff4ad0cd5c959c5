"""State that is a few arrays with a column for each watched arm."""

from functools import cache
from typing import Any, ClassVar

import numpy as np

from armstream.policies.arrays import Floats, Mask, Stateful
from armstream.policies.checks import need_array


class ArmColumns(Stateful):
    """The attributes named in `rows` are views of one table, which is stored as a single array.

    They must be changed in place. Each has as many rows as `rows` says, or is a vector for 1.
    """

    rows: ClassVar[dict[str, int]]
    # The attributes that are never negative.
    counts: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self._view(np.zeros((sum(self.rows.values()), 1)))

    @property
    def arms(self) -> int:
        return len(self.table[0])

    def clear(self, column: int) -> None:
        """Empty a column for a new arm. It may be the one after the last."""
        if column == self.arms:
            self._view(np.pad(self.table, ((0, 0), (0, 1))))
        self.table[:, column] = 0

    def state(self) -> dict[str, Any]:
        return super().state() | {"table": self.table}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need_array(state["table"], "table of arms", (len(self.table), state["table"].shape[1]))
        self._view(state["table"])
        counts = self.table[self._rows_of_counts()]
        need_array(counts, "counts of arms", counts.shape, low=0)

    @classmethod
    @cache
    def _rows_of_counts(cls) -> Mask:
        return np.repeat([name in cls.counts for name in cls.rows], list(cls.rows.values()))

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """A deep copy would otherwise part the views from their table."""
        vars(self).update(attributes)
        self._view(self.table)

    def _view(self, table: Floats) -> None:
        self.table, start = table, 0
        for name, rows in self.rows.items():
            setattr(self, name, table[start] if rows == 1 else table[start : start + rows])
            start += rows
