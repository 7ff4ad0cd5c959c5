"""The policy's units against the holdout's, in any column of values, however often someone looks.

Decisions for one unit are not independent, so units are hashed into buckets, and the variance is
taken across buckets. The interval is the asymptotic confidence sequence of Waudby-Smith, Arbour,
Sinha, Kennedy and Ramdas, "Time-uniform central limit theory and asymptotic confidence sequences".

The units that one step of a rollout let in are a cohort. Each cohort is compared with its own
holdout, and the differences are averaged with the weights of Mantel and Haenszel. The variance is
that of all cohorts together, so a gap between their means only widens the interval.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from armstream.policies.arrays import Floats, Indices, Mask

BUCKETS = 128
LEAST_BUCKETS = 10
ERROR_RATE = 0.05
# The interval is tightest at about eight times this many outcomes in the smaller group.
_TUNED_FOR = 500


class Difference(Struct):
    """The policy's mean less the holdout's. It has no interval until both have enough units."""

    value: float
    lower: float | None
    upper: float | None
    policy_mean: float
    holdout_mean: float
    policy_outcomes: int
    holdout_outcomes: int

    @property
    def sign(self) -> int:
        """1 or -1 if the interval leaves out zero, and otherwise 0."""
        if self.lower is None or self.upper is None:
            return 0
        return (self.lower > 0) - (self.upper < 0)


def cells_of(unit_hashes: Indices, is_held_out: Mask, cohorts: Indices | int = 0) -> Indices:
    """Where a `Comparison` counts each outcome. One result serves every column of a batch."""
    return np.asarray(unit_hashes % BUCKETS + BUCKETS * (is_held_out + 2 * cohorts))


class Comparison(Struct):
    """The count and the sum of a column's values in each bucket, the policy's buckets first.

    >>> units = np.arange(2_000)
    >>> is_held_out = units % 5 == 0
    >>> comparison = Comparison()
    >>> comparison.add(cells_of(units, is_held_out), np.where(is_held_out, 1.0, 3.0))
    >>> found = comparison.difference(span=3)
    >>> found.value, found.sign
    (2.0, 1)
    """

    counts: list[int] = field(default_factory=lambda: [0] * 2 * BUCKETS)
    sums: list[float] = field(default_factory=lambda: [0.0] * 2 * BUCKETS)
    # For each cohort but number 0, which has the rest: both groups' counts, and then their sums.
    cohorts: dict[int, tuple[float, ...]] = {}

    def add(self, cells: Indices, values: Floats) -> None:
        """A value of NaN is left out."""
        is_known = ~np.isnan(values)
        cells, values = cells[is_known], values[is_known]
        if cells.max(initial=0) >= 2 * BUCKETS:
            self._add_to_cohorts(cells // BUCKETS, values)
            cells = cells % (2 * BUCKETS)
        counts, sums = np.bincount(cells), np.bincount(cells, values)
        [used] = counts.nonzero()
        added = zip(used.tolist(), counts[used].tolist(), sums[used].tolist(), strict=True)
        for cell, count, total in added:
            self.counts[cell] += count
            self.sums[cell] += total

    def _add_to_cohorts(self, groups: Indices, values: Floats) -> None:
        size = (groups.max() | 1) + 1
        added = np.hstack(
            [np.bincount(groups, column, size).reshape(-1, 2) for column in (None, values)]
        )
        for cohort in filter(None, np.unique(groups // 2).tolist()):
            self.cohorts[cohort] = tuple((added[cohort] + self.cohorts.get(cohort, 0)).tolist())

    def absorb(self, other: "Comparison", sign: int) -> None:
        """Add all of another's values, or with a sign of -1, take them out."""
        self.counts = (self.counts + sign * np.array(other.counts)).tolist()
        self.sums = (self.sums + sign * np.array(other.sums)).tolist()
        for cohort, theirs in other.cohorts.items():
            own = self.cohorts.get(cohort, 0)
            self.cohorts[cohort] = tuple((sign * np.array(theirs) + own).tolist())

    def zeros(self) -> "Comparison":
        """As many values in each place, all of them 0."""
        cohorts = {cohort: (*own[:2], 0.0, 0.0) for cohort, own in self.cohorts.items()}
        return Comparison(self.counts.copy(), cohorts=cohorts)

    def copy(self, buckets: int = BUCKETS) -> "Comparison":
        """With fewer buckets it is smaller to store, and its interval is a little wider."""
        counts, sums = (
            np.reshape(column, (2, -1, buckets)).sum(axis=1).ravel().tolist()
            for column in (self.counts, self.sums)
        )
        return Comparison(counts, sums, self.cohorts.copy())

    def since(self, earlier: "Comparison") -> "Comparison":
        """Only what was added after `earlier` was copied from it."""
        now = self.copy(len(earlier.counts) // 2)
        counts, sums = np.subtract(now.counts, earlier.counts), np.subtract(now.sums, earlier.sums)
        cohorts = {
            cohort: tuple(np.subtract(own, earlier.cohorts.get(cohort, 0)).tolist())
            for cohort, own in self.cohorts.items()
        }
        return Comparison(counts.tolist(), sums.tolist(), cohorts)

    def difference(self, span: float, error_rate: float = ERROR_RATE) -> Difference | None:
        """None until both groups have a value. `span` is how far apart two values may well be."""
        counts, sums = np.reshape(self.counts, (2, -1)), np.reshape(self.sums, (2, -1))
        if not counts.any(axis=1).all():
            return None
        policy, held = map(_group, counts, sums)
        if self.cohorts:
            if not (means := self._means_by_cohort(counts, sums)):
                return None
            policy, held = policy._replace(mean=means[0]), held._replace(mean=means[1])
        value = policy.mean - held.mean
        lower = upper = None
        if min(policy.buckets, held.buckets) >= LEAST_BUCKETS:
            small, large = sorted([policy, held])
            radius = _radius(small, large, span, error_rate)
            lower, upper = value - radius, value + radius
        return Difference(
            value, lower, upper, policy.mean, held.mean, policy.outcomes, held.outcomes
        )

    def _means_by_cohort(self, counts: Indices, sums: Floats) -> list[float]:
        """Both groups' means over the same mix of cohorts. Empty if no cohort has both groups."""
        later = np.array(list(self.cohorts.values()))
        cohorts = np.vstack([np.append(counts.sum(1), sums.sum(1)) - later.sum(0), later])
        sizes, totals = np.hsplit(cohorts[cohorts[:, :2].all(axis=1)], 2)
        weights = sizes.prod(axis=1) / sizes.sum(axis=1)
        return np.average(totals / sizes, 0, weights).tolist() if len(weights) else []

    def share_if_not(self, expected: float, error_rate: float) -> float | None:
        """The holdout's share of the values, if chance does not explain its gap to `expected`."""
        policy, held = np.reshape(self.counts, (2, -1)).astype(float)
        both = policy + held
        if not (total := float(both.sum())):
            return None
        surplus = held - expected * both
        # The buckets' spread estimates the sum of the squares of the units' numbers of visits.
        squared_visits = max(float(both.var()) * len(both), total)
        variance = max(expected * (1 - expected) * squared_visits, float(surplus @ surplus))
        smaller = total * min(expected, 1 - expected)
        is_off = surplus.sum() ** 2 > variance * _z_squared(smaller, error_rate)
        return float(held.sum()) / total if is_off else None


class _Group(NamedTuple):
    outcomes: int
    mean: float
    # Of the mean, and of one outcome in a typical bucket.
    variance: float
    spread: float
    buckets: int


def _group(counts: Indices, sums: Floats) -> _Group:
    """The variance of the mean is a jackknife, which does not hide one very busy unit."""
    outcomes = int(counts.sum())
    mean = float(sums.sum()) / outcomes
    errors, buckets = sums - mean * counts, int(np.count_nonzero(counts))
    shifts = errors / np.maximum(outcomes - counts, 1)
    spread = float((errors**2 / np.maximum(counts, 1)).sum()) / buckets
    return _Group(outcomes, mean, float(shifts @ shifts), spread, buckets)


def _radius(small: _Group, large: _Group, span: float, error_rate: float) -> float:
    # A small group that has seen few clicks understates its own variance. So it has at least what
    # the large group implies for its size, and that of one reward that it has not seen yet.
    implied = large.spread / small.outcomes
    variance = large.variance + max(small.variance, implied) + (span / small.outcomes) ** 2
    z_squared = _z_squared(small.outcomes, error_rate)
    # From a normal to a Student quantile, as the variance comes from few buckets.
    freedom = min(small.buckets, large.buckets) - 1
    t_squared = freedom * math.expm1(z_squared * (freedom - 1.5) / (freedom - 1) ** 2)
    return math.sqrt(variance * t_squared)


def _z_squared(outcomes: float, error_rate: float) -> float:
    """How many variances a squared error exceeds, at any look, with at most that probability."""
    time = outcomes / _TUNED_FOR
    return (1 + 1 / time) * math.log((time + 1) / error_rate**2)
