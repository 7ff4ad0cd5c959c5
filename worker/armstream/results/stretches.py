"""How the arms' mean rewards moved, worked out in hindsight from the ledger's periods.

In each period, an arm's rate is the rate of its *stretch* times a *level* that all arms share.
Day and night, or a trend, move the level. An arm begins a new stretch only where it moved against
the others. Rates are of the rarer event: clicks where most decisions earn nothing, and failures
where most succeed.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from armstream.policies.arrays import Floats, Indices, Mask
from armstream.results.books.arm_totals import dispersion
from armstream.results.books.ledger import Ledger
from armstream.results.books.periods import ARMS_IN_A_PERIOD, Period, Sums
from armstream.results.books.sample import arm_code
from armstream_schemas import Experiment

# A level starts at 1, as surely as if so many events had shown it. The periods say which fits best.
_STEADINESS = (3, 12, 48, 256, 4_096, 1e6)
# Changes are looked for under this one, which takes a swing of a third or so to be common to all.
_LOOSE = 12
# The log likelihood that a new stretch must gain.
_CUT = 7
_STEPS = np.array([0.07, 0.15, 0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.7, 3.5, 6])
_FACTORS = np.exp(np.concatenate([[0], _STEPS, -_STEPS]))
_SEARCHED_ARMS = 8
# The feed was dead if no reward came while the arms other than the busiest were due this many.
_DUE_IN_A_SILENCE = 3


class Stretch(NamedTuple):
    """An arm between two changes of its own, with its evidence as if the level had been 1."""

    arm: str
    # How many rewards, and their total.
    evidence: tuple[float, float]
    # Where it begins and ends, in decisions.
    start: float
    end: float
    # The arm's pulls by each period's edge, and how many of those were in this stretch, each
    # weighted by its level. Both are empty if the arm is in no period, and so has one stretch.
    pulls: Floats = np.empty(0)
    weighted: Floats = np.empty(0)

    def share_of(self, pulls: Floats) -> Floats:
        """How many of the arm's first so many pulls were in this stretch, weighted by level."""
        return np.interp(pulls, self.pulls, self.weighted) if len(self.pulls) else pulls


class Past(NamedTuple):
    stretches: list[Stretch]
    # The decisions by each period's edge, and the same with each weighted by its level.
    decisions: Floats
    weighted: Floats

    def weigh(self, decisions: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(decisions, float), self.decisions, self.weighted))


def past_of(ledger: Ledger, experiment: Experiment, now: int) -> Past:
    """The stretches of every arm that has been pulled.

    What the periods do not hold (a warm start, or the outcomes of a ledger from before there were
    periods) comes first, at a level of 1. Decisions that are still open are of the last period.
    """
    periods = _complete(ledger.periods.periods, experiment, now)
    names = ledger.busiest()[:ARMS_IN_A_PERIOD] if periods else []
    cells = [period.arms.get(arm_code(name), Sums()) for period in periods for name in names]
    table = np.array([(cell.outcomes, cell.count, cell.total) for cell in cells], float)
    outcomes, counts, totals = table.reshape(len(periods), len(names), 3).transpose(2, 0, 1)
    dated = counts.sum(axis=0), totals.sum(axis=0)

    is_live = ~_dead_feed(counts, totals)[:, None]
    counts, totals = counts * is_live, totals * is_live
    is_mostly_paid = totals.sum() > counts.sum() / 2
    events = np.maximum(counts - totals, 0) if is_mostly_paid else totals
    noise = dispersion(ledger.arms.values())
    labels, levels = _fit(counts / noise, events / noise)
    # Offers are counted for all time together, so the levels of their periods are not known.
    weights = np.append(1, np.ones(len(levels)) if ledger.offers else levels)

    sizes = [period.outcomes for period in periods]
    decisions = _edges(sizes, sum(ledger.statuses.values()), ledger.decisions)
    stretches = []
    for name, arm in ledger.arms.items():
        if not arm.pulls:
            continue
        aside = ledger.periods.set_aside.get(arm_code(name), Sums())
        count, total = arm.count - aside.count, arm.total - aside.total
        if name not in names:
            stretches.append(Stretch(name, (count, max(total, 0)), 0, math.inf))
            continue
        column = names.index(name)
        count, total = count - dated[0][column], total - dated[1][column]
        pulls = _edges(outcomes[:, column].tolist(), arm.outcomes, arm.pulls)
        own = np.append(0, labels[:, column])
        exposures = np.append(count, counts[:, column] * levels)
        seen = np.append(count - total if is_mostly_paid else total, events[:, column])
        for label in range(own[-1] + 1):
            rows = np.flatnonzero(inside := own == label)
            exposure = max(exposures[rows].sum(), 0)
            rare = min(max(seen[rows].sum(), 0), exposure)
            paid = exposure - rare if is_mostly_paid else rare
            weighted = np.append(0, np.cumsum(np.diff(pulls) * weights * inside))
            span = decisions[rows[0]], decisions[rows[-1] + 1]
            stretches.append(Stretch(name, (exposure, paid), *span, pulls, weighted))
    return Past(stretches, decisions, np.append(0, np.cumsum(np.diff(decisions) * weights)))


def _complete(periods: list[Period], experiment: Experiment, now: int) -> list[Period]:
    """Under `learn: on_reward`, a period has only its rewarded outcomes until its windows close."""
    if experiment.reward.learn != "on_reward":
        return periods
    closed_by = now - experiment.reward.window_ms
    return [period for period, following in pairwise(periods) if following.start <= closed_by]


def _edges(sizes: list[int], closed: int, opened: int) -> Floats:
    """Running totals from 0: of the outcomes that are in no period, and then of each period."""
    edges = np.cumsum([0, max(closed - sum(sizes), 0), *sizes], dtype=float)
    edges[-1] = max(edges[-1], opened)
    return edges


def _dead_feed(counts: Floats, totals: Floats) -> Mask:
    """The periods in which rewards did not arrive, and those in which that began and ended."""
    due = counts * totals.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    is_dead = np.zeros(len(counts), bool)
    changes = np.flatnonzero(np.diff(totals.sum(axis=1) == 0, prepend=False, append=False))
    for start, stop in changes.reshape(-1, 2):
        by_arm = due[start:stop].sum(axis=0)
        # Where rewards are rare, a few quiet periods are ordinary.
        if by_arm.sum() > 2 * _CUT and by_arm.sum() - by_arm.max() > _DUE_IN_A_SILENCE:
            is_dead[max(start - 1, 0) : stop + 1] = True
    return is_dead


def _fit(counts: Floats, events: Floats) -> tuple[Indices, Floats]:
    """The number of the arm's stretch in each period (row) and arm, and each period's level."""
    labels = np.zeros(counts.shape, np.intp)
    if len(counts) < 2 or not events.any():
        return labels, np.ones(len(counts))
    rates = _rates(counts, events, labels, _LOOSE)
    usual = rates[0]
    # A second pass corrects an arm that was judged against another's rate from before its change.
    for _ in range(2):
        for arm in range(min(counts.shape[1], _SEARCHED_ARMS)):
            found = _cuts(counts, events, rates, arm, usual[arm] * _FACTORS)
            if (found != labels[:, arm]).any():
                labels[:, arm] = found
                rates = _rates(counts, events, labels, _LOOSE)
        if not labels.any():
            break
    seen = events.sum(axis=1)
    fits = []
    for steadiness in _STEADINESS:
        rates = _rates(counts, events, labels, steadiness)
        due = (counts * rates).sum(axis=1)
        likelihood = (events * np.log(rates)).sum() + sum(
            math.lgamma(steadiness + count) - math.lgamma(steadiness) for count in seen.tolist()
        )
        likelihood -= (steadiness * np.log1p(due / steadiness)).sum()
        likelihood -= (seen * np.log(steadiness + due)).sum()
        fits.append((likelihood, (steadiness + seen) / (steadiness + due)))
    return labels, max(fits, key=lambda fit: fit[0])[1]


def _rates(counts: Floats, events: Floats, labels: Indices, steadiness: float) -> Floats:
    """The rate of each cell's stretch, by Newton's method, with every level at its likeliest."""
    sizes = labels[-1] + 1
    stretches = labels + np.cumsum(sizes) - sizes
    exposures = np.zeros((len(counts), sizes.sum()))
    np.put_along_axis(exposures, stretches, counts, axis=1)
    # Every stretch starts with half an event at the overall rate, so that no rate is zero.
    seen = np.bincount(stretches.ravel(), events.ravel()) + 0.5
    prior, by_period = 0.5 * counts.sum() / events.sum(), steadiness + events.sum(axis=1)
    rates = seen / (exposures.sum(axis=0) + prior)
    for _ in range(12):
        due = exposures * rates
        shares = due / (steadiness + due.sum(axis=1, keepdims=True))
        expected = by_period @ shares + prior * rates
        curvature = np.diag(expected) - (shares.T * by_period) @ shares
        step = np.linalg.solve(curvature, seen - expected)
        rates *= np.exp(step / max(longest := np.abs(step).max(), 1))
        if longest < 1e-3:
            break
    return np.asarray(rates[stretches])


def _cuts(counts: Floats, events: Floats, rates: Floats, arm: int, tried: Floats) -> Indices:
    """The number of one arm's stretch in each period, by Viterbi's algorithm over `tried` rates.

    The other arms say what each period's level may have been.
    """
    others = np.arange(counts.shape[1]) != arm
    seen = _LOOSE + events.sum(axis=1, keepdims=True)
    due = _LOOSE + (counts * rates)[:, others].sum(axis=1, keepdims=True)
    fits = events[:, [arm]] * np.log(tried) - seen * np.log(due + counts[:, [arm]] * tried)
    if fits.max(axis=1).sum() - fits.sum(axis=0).max() < _CUT:
        return np.zeros(len(fits), np.intp)
    scores = fits.copy()
    for period in range(1, len(fits)):
        scores[period] += np.maximum(scores[period - 1], scores[period - 1].max() - _CUT)
    is_cut, rate = np.zeros(len(fits), np.intp), scores[-1].argmax()
    for period in range(len(fits) - 1, 0, -1):
        if scores[period - 1, rate] < scores[period - 1].max() - _CUT:
            is_cut[period], rate = 1, scores[period - 1].argmax()
    return np.cumsum(is_cut)
