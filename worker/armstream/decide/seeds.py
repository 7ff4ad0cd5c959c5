"""Random numbers that follow from a decision's id, so that a retry elsewhere draws the same."""

import math
from collections.abc import Sequence
from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray


class SeededByIds:
    """Stands in for a numpy generator. Each row of a draw depends only on that row's id.

    >>> both, one = SeededByIds("e", 1, ["a", "b"]), SeededByIds("e", 1, ["b"])
    >>> bool(both.random((2,))[1] == one.random((1,))[0] != one.random((1,))[0])
    True
    """

    def __init__(self, experiment: str, epoch: int, ids: Sequence[str]) -> None:
        self._prefix = f"{epoch}:{len(experiment)}:{experiment}"
        self._ids = ids
        self._draws = 0

    def random(self, size: tuple[int, ...], /) -> NDArray[np.float64]:
        """Numbers in [0, 1), with a row for each id."""
        self._draws += 1
        start, length = f"{self._draws}:{self._prefix}", 4 * math.prod(size[1:])
        noise = b"".join([shake_128((start + id).encode()).digest(length) for id in self._ids])
        numbers: NDArray[np.float64] = np.ndarray(size, "<u4", noise) * 2.0**-32
        return numbers
