"""From a list of numbers, such as an embedding, to a bounded count of encoded ones."""

from functools import lru_cache

import msgspec
import numpy as np

from armstream.policies.arrays import Floats

# An encoded number reaches 0 and 1 at this many times the size of a typical one.
_REACH = 3
_read = msgspec.json.Decoder(list[float] | str | None).decode
_read_list = msgspec.json.Decoder(list[float]).decode


def read_vector(json: bytes | msgspec.Raw) -> list[float] | None:
    """A list of numbers, which may be in a string, as a database writes it. Raises ValueError.

    >>> read_vector(b"[1, 2.5]"), read_vector(b'"[1,2.5]"'), read_vector(b"null")
    ([1.0, 2.5], [1.0, 2.5], None)
    """
    vector: list[float] | str | None = _read(json)
    return _read_list(vector) if isinstance(vector, str) else vector


def encode_vectors(vectors: Floats, width: int) -> Floats:
    """The direction of each row, as `width` numbers in [0, 1].

    A longer row is folded: each number gets a fixed random sign and place, and those of one place
    are added. That keeps angles about as they were (Charikar, Chen and Farach-Colton, 2002).

    >>> encode_vectors(np.array([[3.0, -3.0], [0.0, 0.0]]), 2).round(2).tolist()
    [[0.67, 0.33], [0.5, 0.5]]
    """
    # This keeps the squares of very large and very small numbers finite.
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    vectors = vectors / np.where(largest > 0, largest, 1)
    if vectors.shape[1] > width:
        sources, signs = _folding(vectors.shape[1], width)
        vectors = (vectors[:, sources] * signs).sum(axis=1)
    typical = np.sqrt(np.square(vectors).mean(axis=1, keepdims=True))
    encoded: Floats = 0.5 + vectors / (2 * _REACH * np.where(typical > 0, typical, 1))
    return np.minimum(np.maximum(encoded, 0), 1)


@lru_cache(maxsize=256)
def _folding(length: int, width: int) -> tuple[np.ndarray, Floats]:
    """A column of sources for each place, and their signs. Stored models depend on these."""
    # Unlike a Generator, RandomState gives the same numbers in every release of numpy.
    random, padding = np.random.RandomState(0), (0, -length % width)
    sources, signs = random.permutation(length), random.choice([-1.0, 1.0], length)
    return np.pad(sources, padding).reshape(-1, width), np.pad(signs, padding).reshape(-1, width)
