"""Stacks of symmetric or triangular matrices are stored as their lower halves."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armstream.policies.arrays import Indices


def halved(stack: NDArray[Any]) -> NDArray[Any]:
    size = stack.shape[1]
    return stack.reshape(-1, size * size).take(_places(size)[0], axis=1)


def mirrored(halves: NDArray[Any], size: int) -> NDArray[Any]:
    cells, places = _places(size)
    if halves.shape[1] != len(cells):
        raise ValueError("its matrices have another size")
    return halves.take(places, axis=1)


@lru_cache(maxsize=16)
def _places(size: int) -> tuple[Indices, Indices]:
    """The cells of the lower half, and where in that half each cell or its mirror image is."""
    rows, columns = np.indices((size, size))
    far, near = np.maximum(rows, columns), np.minimum(rows, columns)
    return np.flatnonzero(rows >= columns), far * (far + 1) // 2 + near
