"""Bounds on mean regret: eq. 3 to 7 of Rudin, Tracà and Wang, "Introduction to Stochastic
Multi-Armed Bandits".

They assume rewards in [0, 1], fixed means, no delay and no exploration floor. Two differ from the
notes. The proof of eq. 3 skips the rounds between ekm and e²km, so its first term covers those too.
Eq. 7 leaves out the sum over rounds and is false as printed, so it is derived again from the pulls.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from armstream_schemas.experiment import Experiment

Means = Sequence[float] | NDArray[np.float64]
_EXACT_TERMS = 500
_BLOCKS = 500


def regret_bound(experiment: Experiment, rounds: int, means: Means) -> float | None:
    """The bound for a resolved experiment after `rounds`, or None where the notes give none.

    `means` are the arms' true or estimated means, scaled to [0, 1], as is the result. For UCB it
    is the lower of eq. 5 and 6. For ε-greedy it is eq. 3 or 7, which hold for any k above 10, but
    grow only logarithmically if k is above 4/Δ² too.
    """
    if rounds < 1 or len(means) == 0 or experiment.half_life or experiment.features:
        return None
    if experiment.policy_name == "ucb":
        return min(ucb_bound(rounds, means), ucb_gap_free_bound(rounds, means))
    if experiment.policy_name == "epsilon-greedy":
        k = float(experiment.policy_options["k"])
        if k > 10:
            return min(greedy_bound(rounds, means, k), greedy_root_bound(rounds, means, k))
    return None


def greedy_bound(rounds: int, means: Means, k: float) -> float:
    """Eq. 3, with e²km Δmax as its first term."""
    gaps = _gaps(means)
    start, later = _greedy_pulls(rounds, gaps, len(means), k)
    return float(start * gaps.max(initial=0) + gaps @ later)


def greedy_root_bound(rounds: int, means: Means, k: float) -> float:
    """Eq. 7, as the root of n Σ Δ² E[T]."""
    gaps = _gaps(means)
    start, later = _greedy_pulls(rounds, gaps, len(means), k)
    return math.sqrt(rounds * gaps**2 @ (start + later))


def ucb_bound(rounds: int, means: Means) -> float:
    """Eq. 5."""
    gaps = _gaps(means)
    misled = _ucb_misled(rounds, len(means))
    return float((8 * math.log(rounds) / gaps + gaps * (2 + misled)).sum())


def ucb_gap_free_bound(rounds: int, means: Means) -> float:
    """Eq. 6."""
    each = 8 * math.log(rounds) + 1 + _ucb_misled(rounds, len(means))
    return math.sqrt(rounds * len(_gaps(means)) * each)


def _gaps(means: Means) -> NDArray[np.float64]:
    gaps = np.max(means) - np.asarray(means, dtype=np.float64)
    return np.asarray(gaps[gaps > 1e-12])


def _ucb_misled(rounds: int, arms: int) -> float:
    t, width = _blocks(arms + 1, rounds)
    return float(width @ (2 * (t - 1 - arms) ** 2 / t**4))


def _greedy_pulls(
    rounds: int, gaps: NDArray[np.float64], arms: int, k: float
) -> tuple[int, NDArray[np.float64]]:
    """The rounds of the starting phase, and a bound on each worse arm's pulls after it."""
    start = math.floor(min(rounds, math.e**2 * k * arms))
    t, width = _blocks(start + 1, rounds)
    epsilon, ratio, squared = k * arms / t, t / (arms * k * math.e), gaps[:, None] ** 2
    beta = k * ratio ** (-k / 10) * np.log(ratio)  # Eq. 4.
    beta = beta + 4 * math.exp(0.5) / squared * ratio ** (-k * squared / 4)
    return start, (epsilon / arms + (1 - epsilon) * np.minimum(1, beta)) @ width


def _blocks(first: int, last: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Middles and widths of blocks that cover the rounds, so that a sum over billions is cheap."""
    edges = np.arange(first, min(first + _EXACT_TERMS, last + 1) + 1, dtype=np.float64)
    if len(edges) and edges[-1] <= last:
        edges = np.union1d(edges, np.geomspace(edges[-1], float(last + 1), _BLOCKS).round())
    return (edges[:-1] + edges[1:] - 1) / 2, np.diff(edges)
