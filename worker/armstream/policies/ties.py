"""Playing the highest score."""

from armstream.policies.arrays import Floats, row_maxima, row_sums

TIE = 1e-9


def best_of(scores: Floats) -> Floats:
    """Probabilities that put everything on the highest score of each row. Ties split evenly."""
    best = scores >= row_maxima(scores) - TIE
    shares: Floats = best / row_sums(best)
    return shares
