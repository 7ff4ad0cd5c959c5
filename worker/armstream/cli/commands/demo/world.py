"""The demo's world, in which every policy has something to learn."""

import numpy as np

from armstream_producers.worlds.base import Contexts, Floats, Integers, Numbers, World, uniform

_YOUNGEST, _OLDEST = 18, 78
# Each headline's chance of a click from the youngest reader and from the oldest.
_HEADLINES = {
    "plain": (0.30, 0.30),
    "question": (0.60, 0.60),
    "number": (0.45, 0.35),
    "quote": (0.25, 0.45),
    "how-to": (0.40, 0.50),
    "teaser": (0.90, 0.00),
}


class Headlines(World):
    """One headline is best overall, and another for young readers. Only UCB-Tree sees the age."""

    def __init__(self) -> None:
        super().__init__("headlines", list(_HEADLINES), {"age": {"min": _YOUNGEST, "max": _OLDEST}})

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        return Contexts([{"age": age} for age in _ages(seed, numbers).tolist()])

    def chances(self, seed: int, numbers: Integers) -> Floats:
        young, old = np.array(list(_HEADLINES.values())).T
        along = (_ages(seed, numbers)[:, None] - _YOUNGEST) / (_OLDEST - _YOUNGEST)
        return np.asarray(young + along * (old - young))


def _ages(seed: int, numbers: Numbers) -> Integers:
    return (_YOUNGEST + uniform(seed, numbers, 1)[:, 0] * (_OLDEST - _YOUNGEST)).astype(np.int64)
