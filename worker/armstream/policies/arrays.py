"""Array types, and how state made of arrays is stored."""

from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Encoded = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

NEW = -1
TINY = 1e-12

_ARRAY = 1


class Stateful:
    """Saves the attributes named in `stored`: arrays, numbers or other Stateful objects."""

    stored: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.stored}

    def restore(self, state: dict[str, Any]) -> None:
        for name in self.stored:
            if isinstance(part := getattr(self, name, None), Stateful):
                part.restore(state[name])
            else:
                setattr(self, name, state[name])


def all_true(mask: Mask) -> bool:
    """`mask.all()`, which takes ten times as long for the masks of one decision."""
    return 0 not in mask.tobytes()


def row_sums(array: NDArray[Any]) -> Floats:
    """A column with the sum of each row, or a plain number for a vector, as that is quicker."""
    sums: Floats = (
        np.add.reduce(array, -1, keepdims=True) if array.ndim > 1 else np.add.reduce(array)
    )
    return sums


def row_maxima(array: Floats) -> Floats:
    maxima: Floats = array.max(-1, keepdims=True) if array.ndim > 1 else array[array.argmax()]
    return maxima


def rearranged(array: NDArray[Any], order: Indices) -> NDArray[Any]:
    """The rows that `order` names, and zeros where it says NEW."""
    result = np.zeros((len(order), *array.shape[1:]), array.dtype)
    result[order != NEW] = array[order[order != NEW]]
    return result


def widened(array: NDArray[Any], is_old: Mask, *axes: int, fill: float = 0) -> NDArray[Any]:
    """The array with new places along these axes, which hold `fill`.

    >>> widened(np.array([[1, 2]]), np.array([True, False, True]), 1)
    array([[1, 0, 2]])
    """
    gaps = np.cumsum(is_old)[~is_old]
    for axis in axes:
        array = np.insert(array, gaps, fill, axis)
    return array


def old_columns(leading: int, sizes: Sequence[int], sizes_before: Sequence[int]) -> Mask:
    """Marks the columns that were there before, of `leading` single ones and then some blocks.

    A block that has grown has its new columns at its end.
    """
    blocks = (np.arange(size) < before for size, before in zip(sizes, sizes_before, strict=True))
    return np.concatenate([np.ones(leading, bool), *blocks])


def renumbering(order: Indices, before: int) -> Indices:
    """For each of `before` old rows, its place in `order`, or -1 if it was left out."""
    places = np.full(before, -1)
    places[order[order != NEW]] = np.flatnonzero(order != NEW)
    return places


def groups(keys: Indices) -> list[tuple[int, Indices]]:
    """Each distinct key, with the positions that hold it."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    ends = [*(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(keys)]
    spans = zip([0, *ends], ends, strict=False)
    return [(int(ordered[start]), order[start:end]) for start, end in spans if end > start]


def _to_plain(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state()
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise TypeError(f"a policy cannot store a {type(value).__name__}: use arrays of numbers")
    parts = (value.dtype.str, value.shape, value.tobytes())
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(parts))


def _to_array(code: int, data: memoryview) -> NDArray[Any]:
    dtype, shape, content = _array_parts(data)
    array: NDArray[Any] = np.frombuffer(content, dtype).reshape(shape).copy()
    return array


_array_parts = msgspec.msgpack.Decoder(tuple[str, list[int], memoryview]).decode
pack = msgspec.msgpack.Encoder(enc_hook=_to_plain).encode
unpack = msgspec.msgpack.Decoder(ext_hook=_to_array).decode
