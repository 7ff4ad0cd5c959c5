"""Random numbers that follow from a decision's id, so that a retry elsewhere draws the same."""

import math
from collections.abc import Sequence
from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray

# For one decision, numpy would take longer to convert these than to use them.
_WORD, _STEP = np.dtype("<u4"), np.array(2.0**-32)


class SeededByIds:
    """Stands in for a numpy generator. Each row of a draw depends only on that row's id.

    >>> both, one = SeededByIds("e", 1, ["a", "b"]), SeededByIds("e", 1, ["b"])
    >>> bool(both.random((2,))[1] == one.random((1,))[0] != one.random((1,))[0])
    True
    """

    __slots__ = ("_draws", "_epoch", "_experiment", "_ids")

    def __init__(self, experiment: str, epoch: int, ids: Sequence[str]) -> None:
        self._experiment, self._epoch, self._ids = experiment, epoch, ids
        self._draws = 0

    def random(self, size: tuple[int, ...], /) -> NDArray[np.float64]:
        """Numbers in [0, 1), with a row for each id."""
        self._draws += 1
        start = f"{self._draws}:{self._epoch}:{len(self._experiment)}:{self._experiment}"
        length = _WORD.itemsize * math.prod(size[1:])
        noise = b"".join([shake_128((start + id).encode()).digest(length) for id in self._ids])
        numbers: NDArray[np.float64] = np.ndarray(size, _WORD, noise).astype(float) * _STEP
        return numbers
