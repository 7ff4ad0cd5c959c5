"""Random numbers that follow from a decision's id, so that a retry elsewhere draws the same."""

import math
from collections.abc import Sequence
from hashlib import shake_128
from typing import overload

import numpy as np
from numpy.typing import NDArray

_WORD_BYTES, _STEP = 4, 2.0**-32


class SeededByIds:
    """Stands in for a numpy generator. Each row of a draw depends only on that row's id.

    >>> both, one = SeededByIds("e", 1, ["a", "b"]), SeededByIds("e", 1, ["b"])
    >>> bool(both.random((2,))[1] == one.random((1,))[0] != one.random((1,))[0])
    True
    >>> SeededByIds("e", 1, ["a"]).random() == SeededByIds("e", 1, ["a"]).random((1, 1)).item()
    True
    """

    __slots__ = ("_draws", "_epoch", "_experiment", "_ids")

    def __init__(self, experiment: str, epoch: int, ids: Sequence[str]) -> None:
        self._experiment, self._epoch, self._ids = experiment, epoch, ids
        self._draws = 0

    @overload
    def random(self, /) -> float: ...
    @overload
    def random(self, size: tuple[int, ...], /) -> NDArray[np.float64]: ...
    def random(self, size: tuple[int, ...] | None = None, /) -> float | NDArray[np.float64]:
        """Numbers in [0, 1), with a row for each id. With no `size`, the first id's first."""
        self._draws += 1
        start = f"{self._draws}:{self._epoch}:{len(self._experiment)}:{self._experiment}"
        if size is None:
            word = shake_128((start + self._ids[0]).encode()).digest(_WORD_BYTES)
            return int.from_bytes(word, "little") * _STEP
        length = _WORD_BYTES * math.prod(size[1:])
        noise = b"".join([shake_128((start + id).encode()).digest(length) for id in self._ids])
        numbers: NDArray[np.float64] = np.ndarray(size, "<u4", noise).astype(float) * _STEP
        return numbers
