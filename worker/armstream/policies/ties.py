"""Playing the highest score."""

from armstream.policies.arrays import Floats

_TIE = 1e-9


def best_of(scores: Floats) -> Floats:
    """Probabilities that put everything on the highest score of each row. Ties split evenly."""
    best = scores >= scores.max(axis=-1, keepdims=True) - _TIE
    shares: Floats = best / best.sum(axis=-1, keepdims=True)
    return shares
