"""A policy's mean reward, from rows that another policy drew: three estimators with intervals."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from armstream.policies.arrays import Floats

_Z = 1.959964
LEAST_EFFECTIVE_ROWS = 100
LEAST_EFFECTIVE_REWARDS = 5
_WEIGHT_TOLERANCE = 0.1
ONLY_WHERE_ELIGIBLE = "valued only on the rows where it was eligible"
NOT_EXPLORED = "every logged probability is 1: this log did not explore, and compares nothing"


class Estimate(Struct):
    """Mean reward for a decision, in the log's units, with a 95% interval."""

    value: float
    lower: float
    upper: float


class Value(Struct, omit_defaults=True):
    """What one policy would have earned. `snips` is the self-normalised estimate."""

    policy: str
    kind: str
    rows: int
    effective_rows: float
    mean_weight: float
    ips: Estimate | None
    snips: Estimate | None
    dr: Estimate | None
    warnings: list[str]
    # In a ranking, from 1. A value with none is for the whole of it.
    position: int | None = None


class Evaluation(Struct, omit_defaults=True):
    """`logged` is the mean reward that the log's own policy earned on the rows used."""

    rows: int
    left_out: dict[str, int]
    logged: float
    features: list[str]
    results: list[Value]
    notes: list[str]
    arm_features: list[str] = []
    # With rankings: what is estimated and what is not, in sentences.
    scope: list[str] = []


def value_of(
    policy: str,
    kind: str,
    *,
    weights: Floats,
    rewards: Floats,
    residuals: Floats,
    predicted: Floats,
    bounds: tuple[float, float],
) -> Value:
    """A weight is the policy's probability of the row's arm, over the logged probability.

    `predicted` is a reward model's value of the policy in each row, and `residuals` are that
    model's errors on the logged arms. `bounds` are the least and the most that a reward can be,
    and every value and interval is clipped to them.
    """
    rows, (low, high) = len(weights), bounds
    if not weights.any():
        never = "the log has no row that this policy would have played"
        return Value(policy, kind, rows, 0.0, 0.0, None, None, None, [never])
    mean_weight = float(weights.mean())
    effective = float(weights.sum() ** 2 / (weights @ weights))
    # Weights average 1 if the log could play whatever the policy plays. Where they fall short by
    # more than chance, that share of the policy's choices was never seen, and may pay anything.
    noise = _Z * float(weights.std()) / math.sqrt(rows)
    unseen = max(0.0, 1 - mean_weight - 1.5 * noise)
    plain, robust = weights * rewards, predicted + weights * residuals
    ips, dr = float(plain.mean()), float(robust.mean())
    snips = ips / mean_weight

    def estimate(value: float, deviations: Floats, otherwise: float) -> Estimate:
        """`otherwise` is what the estimator credits for a choice that the log does not have."""
        variance = float(deviations @ deviations) / rows**2
        down, up = (
            _reach(variance, room / effective) + unseen * room
            for room in (max(otherwise - low, 0), max(high - otherwise, 0))
        )
        value, seen = min(max(value, low), high), min(max(snips, low), high)
        # A reward model can be surely wrong about an arm with few rewards. So no interval rules
        # out the mean of the rewards that the policy's own rows had.
        lower, upper = min(value - down, seen), max(value + up, seen)
        return Estimate(value, max(lower, low), min(upper, high))

    result = Value(
        policy,
        kind,
        rows,
        effective,
        mean_weight,
        ips=estimate(ips, plain - ips, 0.0),
        snips=estimate(snips, weights * (rewards - snips) / mean_weight, snips),
        dr=estimate(dr, robust - dr, snips),
        warnings=[],
    )
    if effective < LEAST_EFFECTIVE_ROWS:
        result.warnings.append(f"under {LEAST_EFFECTIVE_ROWS} effective rows")
    elif np.count_nonzero(weights * (rewards - low)) < LEAST_EFFECTIVE_REWARDS:
        result.warnings.append(f"under {LEAST_EFFECTIVE_REWARDS} rewarded rows")
    if abs(mean_weight - 1) > max(_WEIGHT_TOLERANCE, 1.5 * noise):
        result.warnings.append(
            "weights average well below 1: the log hardly ever made some of these choices"
            if mean_weight < 1
            else "weights average well above 1: check the logged probabilities"
        )
    return result


def total_of(parts: Sequence[Value], shares: Sequence[float]) -> Value:
    """A ranking's value, from its positions' and the share of rankings that reach each.

    The ends of the intervals are added, which is safe however the positions' errors go together.
    """

    def added(estimates: list[Estimate | None]) -> Estimate | None:
        ends = [(it.value, it.lower, it.upper) for it in estimates if it]
        return Estimate(*np.dot(shares, ends).tolist()) if len(ends) == len(shares) else None

    weakest = min(parts, key=lambda it: it.effective_rows)
    return Value(
        weakest.policy,
        weakest.kind,
        max(it.rows for it in parts),
        weakest.effective_rows,
        weakest.mean_weight,
        ips=added([it.ips for it in parts]),
        snips=added([it.snips for it in parts]),
        dr=added([it.dr for it in parts]),
        warnings=list(dict.fromkeys(text for it in parts for text in it.warnings)),
    )


def _reach(variance: float, step: float) -> float:
    """How far a score interval reaches, if each further reward moves the estimate by `step`.

    It solves d² = z² (variance + d × step). The plain z × standard error is too short when rewards
    are rare, because a log with few of them also shows little variance.
    """
    half = _Z**2 * step / 2
    return half + math.sqrt(half**2 + _Z**2 * variance)
