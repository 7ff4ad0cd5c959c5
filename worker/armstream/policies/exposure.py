"""Take a known factor, such as the effect of a position, out of some rewards."""

import numpy as np

from armstream.policies.arrays import TINY, Floats


def without_factors(rewards: Floats, factors: Floats, means: Floats) -> tuple[Floats, Floats]:
    """Rewards in [0, 1] and weights, whose weighted mean is as if each factor had been 1.

    `means` are rough estimates of that mean. Think of a factor as the chance that the arm was
    seen. A click proves that it was, and counts in full. Silence counts only by the chance that
    the arm was seen and passed over. This is the E-step of the position-based click model.
    Dividing by the factor would give the same mean, but rewards above 1, which no policy expects.
    A factor above 1 is no chance, and there dividing is safe. It needs no estimate of the mean,
    whose errors would otherwise be magnified.

    >>> rewards, weights = without_factors(np.array([1.0, 0, 0, 0]), np.full(4, 0.5), 0.5)
    >>> float(np.average(rewards, weights=weights).round(6))
    0.5
    """
    chances, gains = np.minimum(factors, 1), np.maximum(factors, 1)
    means = np.clip(means, 0, 0.95)
    of_silence = chances * (1 - means) / (1 - chances * means)
    weights = np.maximum(gains * (rewards + (1 - rewards) * of_silence), TINY)
    return np.clip(rewards / weights, 0, 1), weights
