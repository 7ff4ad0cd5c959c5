"""The lift over the holdout, with an interval that holds however often someone looks.

Decisions for one unit are not independent, so units are hashed into buckets, and the variance is
taken across buckets. The interval is the asymptotic confidence sequence of Waudby-Smith, Arbour,
Sinha, Kennedy and Ramdas, "Time-uniform central limit theory and asymptotic confidence sequences".
"""

import math
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from armstream.formats.updates import OVERRULED, Closed
from armstream_schemas import Experiment

BUCKETS = 128
LEAST_BUCKETS = 10
_ERROR_RATE = 0.05
# The interval is tightest at about eight times this many outcomes in the smaller group.
_TUNED_FOR = 500


class Lift(Struct):
    """In the user's units. The interval is absent until both groups have enough units."""

    value: float
    lower: float | None
    upper: float | None
    policy_mean: float
    holdout_mean: float
    policy_outcomes: int
    holdout_outcomes: int


class Holdout(Struct, omit_defaults=True):
    """Outcomes and clipped rewards by bucket: the policy's buckets, then the holdout's."""

    share: float
    baseline: str | dict[str, float]
    counts: list[int]
    sums: list[float]
    group: str | None = None

    @classmethod
    def start(cls, experiment: Experiment) -> Self:
        counts, sums = [0] * 2 * BUCKETS, [0.0] * 2 * BUCKETS
        return cls(
            experiment.holdout, _baseline(experiment), counts, sums, experiment.holdout_group
        )

    def describes(self, experiment: Experiment) -> bool:
        """Another share, group or baseline is another comparison, which starts from nothing."""
        held_out = experiment.holdout, experiment.holdout_group
        return (self.share, self.group) == held_out and self.baseline == _baseline(experiment)

    def add(self, closed: Closed, experiment: Experiment) -> None:
        low, high = experiment.outcome_bounds
        counts, sums = self.counts, self.sums
        rows = zip(closed.units, closed.reasons, closed.statuses, closed.rewards, strict=True)
        mixed = set(closed.mixed)
        for row, (unit, reason, status, reward) in enumerate(rows):
            if reward is None or reason in OVERRULED or status == "not_shown" or row in mixed:
                continue
            at = unit % BUCKETS + BUCKETS if reason == "holdout" else unit % BUCKETS
            counts[at] += 1
            sums[at] += low if reward < low else high if reward > high else reward

    def lift(self, experiment: Experiment) -> Lift | None:
        counts, sums = self.counts, self.sums
        if not (self.describes(experiment) and any(counts[:BUCKETS]) and any(counts[BUCKETS:])):
            return None
        policy = _group(counts[:BUCKETS], sums[:BUCKETS])
        held = _group(counts[BUCKETS:], sums[BUCKETS:])
        value = policy.mean - held.mean
        lower = upper = None
        if min(policy.buckets, held.buckets) >= LEAST_BUCKETS:
            low, high = experiment.outcome_bounds
            small, large = sorted([policy, held])
            radius = _radius(small, large, high - low)
            lower, upper = max(value - radius, low - high), min(value + radius, high - low)
        return Lift(value, lower, upper, policy.mean, held.mean, policy.outcomes, held.outcomes)


class _Group(NamedTuple):
    outcomes: int
    mean: float
    # Of the mean, and of one outcome in a typical bucket.
    variance: float
    spread: float
    buckets: int


def _baseline(experiment: Experiment) -> str | dict[str, float]:
    return experiment.baseline_action or experiment.baseline_arm


def _group(bucket_counts: list[int], bucket_sums: list[float]) -> _Group:
    """The variance of the mean is a jackknife, which does not hide one very busy unit."""
    counts, sums = np.array(bucket_counts), np.array(bucket_sums)
    outcomes = int(counts.sum())
    mean = float(sums.sum()) / outcomes
    errors, buckets = sums - mean * counts, int(np.count_nonzero(counts))
    shifts = errors / np.maximum(outcomes - counts, 1)
    spread = float((errors**2 / np.maximum(counts, 1)).sum()) / buckets
    return _Group(outcomes, mean, float(shifts @ shifts), spread, buckets)


def _radius(small: _Group, large: _Group, span: float) -> float:
    # A small group that has seen few clicks understates its own variance. So it has at least what
    # the large group implies for its size, and that of one reward that it has not seen yet.
    implied = large.spread / small.outcomes
    variance = large.variance + max(small.variance, implied) + (span / small.outcomes) ** 2
    time = small.outcomes / _TUNED_FOR
    z_squared = (1 + 1 / time) * math.log((time + 1) / _ERROR_RATE**2)
    # From a normal to a Student quantile, as the variance comes from few buckets.
    freedom = min(small.buckets, large.buckets) - 1
    t_squared = freedom * math.expm1(z_squared * (freedom - 1.5) / (freedom - 1) ** 2)
    return math.sqrt(variance * t_squared)
