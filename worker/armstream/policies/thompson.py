"""Thompson sampling."""

from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from armstream.policies.arrays import TINY, Floats, row_maxima, row_sums
from armstream.policies.base import Evidence, Policy, takes_stacks

_GRID = np.linspace(0, 1, 49)
# A stack is integrated this many arms at a time, so that the work stays in the CPU's cache.
_CHUNK = 320
# Sharpening has halved after this many clicks, or misses where those are the rarer.
_PLENTY = 2_000


class Thompson(Policy):
    """Play each arm with the chance that it is the best (Thompson, 1933).

    Each arm's mean has a Beta posterior, from a weak prior at the mean of all arms. The chances
    are integrated, not sampled, so they carry no noise and equal arms get equal shares.

    All arms but one cost regret and only one can be the best, so with many arms plain Thompson
    sampling explores too much. `sharpening` moves traffic to the likelier arms, the more so the
    more arms there are, and with two not at all. It fades as evidence adds up, so an arm that began
    unluckily comes back. Narrower posteriors would gain as much, but could starve it for good.

    >>> outcomes, clicks = np.array([100.0, 100.0]), np.array([10.0, 15.0])
    >>> chance_of_best(*posterior(Evidence(outcomes, clicks, clicks, np.zeros(2)))).round(2)
    array([0.15, 0.85])
    """

    class Options(Policy.Options):
        sharpening: Annotated[float, Meta(ge=0, le=100)] = 2.0

    counts_pulls = False
    tuning_options = ("sharpening",)

    @takes_stacks
    def shares(self, evidence: Evidence, picks: int) -> Floats:
        a, b = posterior(evidence)
        shares = chance_of_best(a, b)
        if (lean := self.options.sharpening * (a.shape[-1] - 2)) > 0:
            shares *= shares + (1 + row_sums(np.minimum(a, b)) / _PLENTY) / lean
            shares /= row_sums(shares)
        return shares


def posterior(evidence: Evidence) -> tuple[Floats, Floats]:
    """The two parameters of each arm's Beta posterior. Both are at least 1."""
    outcomes, total, squares = evidence[:3]
    # Rewards such as revenue vary less than clicks of the same mean, so each one says more.
    # The ratio of the variances is 1 for clicks, and starts at the size of a typical reward.
    explained = total * evidence.means
    earned = row_sums(total)
    size = (row_sums(squares) + TINY) / (earned + TINY)
    ratio = (np.maximum(squares - explained, 0.0) + size * size) / (total - explained + size)
    mean = (earned + size) / (row_sums(outcomes) + 2.0)
    strength = 1.0 / np.minimum(mean, 1.0 - mean)
    wins = strength * mean
    return total / ratio + wins, np.maximum(outcomes - total, 0.0) / ratio + (strength - wins)


def chance_of_best(a: Floats, b: Floats) -> Floats:
    """For independent Beta(a, b) variables along the last axis, the chance that each is largest."""
    # In log odds, the largest is almost surely above `start`. Every arm with a chance reaches
    # down to there, so a grid that widens as it leaves `start` fits narrow and wide arms alike.
    centre, spread = np.log(a / b), np.sqrt(1.0 / a + 1.0 / b)
    floors = centre - 4.5 * spread
    start = row_maxima(floors)
    # A point r of the grid is where the odds are (1 + r)³ times those at `start`.
    scale = row_maxima(spread * (floors == start))
    scale /= 0.75 + scale
    reach = np.expm1((row_maxima(centre + 5.5 * spread) - start) / 3.0)
    grid = np.exp(_GRID * np.log1p(reach / scale), dtype=np.float32) - 1.0
    r = np.multiply(scale, grid, dtype=np.float32)[..., None, :]

    # Paulson's approximation to each Beta CDF, in a form for which single precision is enough.
    base, other, root = (1 / 9) / a, (1 / 9) / b, np.exp((start - centre) / 3.0)
    slope = (1.0 - other) * root
    terms = np.array([slope + base - 1.0, slope, base, other * root * root], np.float32)[..., None]
    if a.ndim == 1:
        return _integrate(terms, r)
    step = _CHUNK // a.shape[1] or 1
    return np.concatenate(
        [_integrate(terms[:, i : i + step], r[i : i + step]) for i in range(0, len(a), step)]
    )


def _integrate(terms: NDArray[np.float32], r: NDArray[np.float32]) -> Floats:
    level, slope, base, growth = terms
    z = ((level + slope * r) / np.sqrt(base + growth * np.square(1.0 + r))).clip(-9.0, 9.0)
    # Each arm's CDF is the normal one at z. This is minus its log, from a logistic fit.
    logs = np.log(1.0 + np.exp(z * (-1.5976 - 0.070566 * z * z))).astype(float)
    # The chance that the largest falls in a cell is shared by how fast each arm's log CDF rises.
    rises = np.abs(logs[..., :-1] - logs[..., 1:]) + 1e-30
    over_arms = np.ones(z.shape[-2])
    largest = np.exp(-over_arms @ logs)
    cells = np.abs(largest[..., 1:] - largest[..., :-1]) / (over_arms @ rises)
    chances: Floats = (rises @ cells[..., None])[..., 0]
    return chances / row_sums(chances)
