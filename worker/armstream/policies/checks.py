"""Checks on restored state, so that damage shows when a model is opened and not when it decides."""

from typing import Any

import numpy as np

# Far beyond any honest sum, and small enough that its square fits single precision.
HUGE = 1e18


def need(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"impossible {what}")


def need_array(
    array: Any,
    what: str,
    shape: tuple[int, ...],
    dtype: type = np.float64,
    *,
    low: float = -HUGE,
    high: float = HUGE,
) -> None:
    """Raise ValueError unless `array` has this shape and type, and no NaN or value out of range."""
    need(isinstance(array, np.ndarray) and array.shape == shape and array.dtype == dtype, what)
    if array.size:
        # Both find a NaN if there is one, and on small arrays take a third of `min` and `max`.
        need(low <= array.item(array.argmin()) and array.item(array.argmax()) <= high, what)


def need_numbers(numbers: Any, what: str, *, low: float = 0) -> None:
    need(all(low <= number <= HUGE for number in numbers), what)
