"""Regret and the best arm, estimated from rewards alone. Rewards are scaled to [0, 1] here."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from armstream.model import Model
from armstream.policies.arrays import Floats
from armstream.results.books.arm_totals import ArmTotals, dispersion
from armstream.results.books.ledger import OTHER_ARMS, Ledger, is_one_choice, scale
from armstream.results.books.offers import UNLISTED, listed_offers
from armstream.results.books.sample import arm_code
from armstream.results.predictions import predictions, thinned_sample
from armstream.results.results import Results
from armstream.results.stretches import past_of
from armstream_schemas import Experiment, limits

_STRENGTHS = 2.0 ** np.arange(11)
_DRAWS = 1_000
# With many arms there are fewer draws, so that a scrape stays quick.
_MOST_VALUES = 100_000
_LEAST_DRAWS = 100
# One decision in this many may have had a choice of arms that the estimate knows nothing of.
_UNKNOWN_OFFERS = 1_000


class Estimate(NamedTuple):
    """The regret so far. Only an estimate in hindsight has an interval, which is of 90%."""

    estimate: float
    lower: float | None = None
    upper: float | None = None


def regret_of(results: Results) -> Estimate | None:
    """None before the first outcome. It goes on after a conclusion, as the winner may be wrong."""
    ledger, experiment = results.live, results.experiment
    if ledger.tally:
        return None if ledger.tally.total is None else Estimate(ledger.tally.total)
    if ledger.periods.periods or (is_one_choice(experiment) and _knows_offers(ledger, experiment)):
        pulls = {name: np.array([arm.pulls]) for name, arm in ledger.arms.items() if arm.pulls}
        if not any(ledger.arms[name].count for name in pulls):
            return None
        lower, median, upper = regret_by(results, [ledger.decisions], pulls)[:, 0].tolist()
        return Estimate(median, lower, upper)
    is_comparable = not experiment.needs_offers and _knows_offers(ledger, experiment)
    return (
        Estimate(_regret_of_sample(results))
        if is_comparable and results.ledger.sample.seen
        else None
    )


def can_use_periods(ledger: Ledger, model: Model) -> bool:
    """Whether the arms' totals and periods can tell the regret. If not, a tally must be kept."""
    experiment = model.experiment
    if not (is_one_choice(experiment) and _knows_offers(ledger, experiment)):
        return False
    if experiment.any_arms and len(ledger.arms) > limits.RETIRED_ARMS // 2:
        return False
    # Offers are counted for all time together, which is not enough once the world has moved.
    if ledger.offers and model.changes:
        return _limited(ledger, set(ledger.busiest())) * _UNKNOWN_OFFERS <= ledger.decisions
    return True


def _limited(ledger: Ledger, arms: set[str]) -> int:
    """How many decisions did not have all of these arms on offer."""
    return sum(count for offer, count in listed_offers(ledger.offers) if arms - offer)


def _knows_offers(ledger: Ledger, experiment: Experiment) -> bool:
    """Whether no decision would be blamed for passing over arms that were not on offer."""
    unknown = ledger.offers.get(UNLISTED, 0)
    if experiment.any_arms:
        if OTHER_ARMS in ledger.arms:
            return False
        unknown += ledger.decisions - sum(ledger.offers.values())
    elif experiment.features:
        unknown += _limited(ledger, set(experiment.arm_names))
    return bool(experiment.actions) or unknown * _UNKNOWN_OFFERS <= ledger.decisions


def regret_by(results: Results, decisions: Sequence[float], pulls: Mapping[str, Floats]) -> Floats:
    """Those three points (rows), by each of some moments (columns), given the pulls by then.

    A decision is compared with the best of the arms that were in play, and on offer, when it was
    made. Each stretch of an arm counts as an arm of its own.
    """
    ledger, experiment = results.live, results.experiment
    now = max(results.time, ledger.timeline.latest)
    past = past_of(ledger, experiment, now)
    ended = {name for name, (_, end) in experiment.lifetimes.items() if end <= now}
    in_play = set(ledger.arms if experiment.any_arms else experiment.arm_names) - ended
    spans, used = [], []
    for stretch in past.stretches:
        arm = ledger.arms[stretch.arm]
        # Under `arms: any`, the offers alone say when an arm could be chosen.
        first = max(stretch.start, 0 if experiment.any_arms else arm.first)
        last = min(stretch.end, ledger.decisions if stretch.arm in in_play else arm.last)
        spans.append((first, last) if first < last else (0, 0))
        used.append(stretch.share_of(pulls[stretch.arm]) * max(1 - arm.not_shown / arm.pulls, 0))

    draws = max(_LEAST_DRAWS, min(_DRAWS, _MOST_VALUES // len(spans)))
    evidence = [stretch.evidence for stretch in past.stretches]
    means = _plausible_means(list(ledger.arms.values()), evidence, draws)
    best = _mean_best(means, past.weigh(spans), past.weigh(decisions))
    shortfall = np.zeros(draws)
    for offer, count in listed_offers(ledger.offers):
        if (offered := np.array([stretch.arm in offer for stretch in past.stretches])).any():
            shortfall += count * np.maximum(best[:, -1] - means[:, offered].max(axis=1), 0)
    best -= shortfall[:, None] / ledger.decisions
    regrets = np.sort(np.maximum(best * np.sum(used, axis=0) - means @ used, 0.0), axis=0)
    return regrets[[draws // 20, draws // 2, -1 - draws // 20]]


def _mean_best(means: Floats, spans: Floats, decisions: Floats) -> Floats:
    """For each draw (row), the best mean in play, averaged over so many decisions (columns)."""
    edges = np.unique(spans)
    starts, stops = np.searchsorted(edges, spans).T
    # A row for each span between two edges. Most arms stay to the end, and take one pass together.
    best = np.zeros((len(edges) - 1, len(means)))
    staying = stops == len(best)
    for arm in np.flatnonzero(staying):
        best[starts[arm]] = np.maximum(best[starts[arm]], means[:, arm])
    best = np.maximum.accumulate(best)
    for arm in np.flatnonzero(~staying):
        during = best[starts[arm] : stops[arm]]
        np.maximum(during, means[:, arm], out=during)
    weights = np.diff(np.minimum(edges[:, None], decisions), axis=0)
    return np.asarray(best.T @ weights / np.maximum(weights.sum(axis=0), 1))


def chances_of_being_best(arms: Sequence[ArmTotals]) -> list[float]:
    """For each arm, the probability that its mean is the highest. It forgets by `half_life`."""
    evidence = [arm.recent for arm in arms]
    draws = max(_DRAWS // 2, min(4 * _DRAWS, 10 * _MOST_VALUES // len(arms)))
    means = _plausible_means(arms, evidence, draws)
    best = means == means.max(axis=1, keepdims=True)
    wins = (best / best.sum(axis=1, keepdims=True)).mean(axis=0)
    # Arms with the same evidence get the same chance, whatever the luck of the draws.
    _, kinds = np.unique(evidence, axis=0, return_inverse=True)
    chances: list[float] = (np.bincount(kinds, wins) / np.bincount(kinds))[kinds].tolist()
    return chances


def _plausible_means(
    arms: Sequence[ArmTotals], evidence: Sequence[tuple[float, float]], draws: int
) -> Floats:
    """Draws (rows) of every arm's mean, under a Beta prior whose strength the arms decide."""
    counts, totals = np.array(evidence, dtype=np.float64).T / dispersion(arms)
    misses = np.maximum(counts - totals, 0.0)
    pooled = (totals.sum() + 1) / (counts.sum() + 2)
    strength = (_STRENGTHS / min(pooled, 1 - pooled))[:, None]
    centre = ((totals / (counts + strength)).sum(axis=1, keepdims=True) + 1 / strength) / (
        (counts / (counts + strength)).sum(axis=1, keepdims=True) + 2 / strength
    )
    a, b = strength * centre, strength * (1 - centre)
    fit = (_log_beta(a + totals, b + misses) - _log_beta(a, b)).sum(axis=1)
    weights = np.exp(fit - fit.max()) / np.sqrt(_STRENGTHS)
    # A fixed seed: the same ledger gives the same figures, on any worker and in `status`.
    rng = np.random.default_rng(0)
    picks = rng.choice(len(_STRENGTHS), draws, p=weights / weights.sum())
    return np.asarray(rng.beta(a[picks] + totals, b[picks] + misses))


def _log_beta(a: Floats, b: Floats) -> Floats:
    values = np.stack([a, b, a + b])
    logs = np.fromiter(map(math.lgamma, values.ravel().tolist()), np.float64).reshape(values.shape)
    result: Floats = logs[0] + logs[1] - logs[2]
    return result


def _regret_of_sample(results: Results) -> float:
    """For a ledger from before tallies: what the model's best would have paid, less what was."""
    ledger, experiment, model = results.ledger, results.experiment, results.model
    if experiment.actions:
        sample = thinned_sample(results)
        best = model.predict_actions(sample.features, model.best_actions(sample.features))
        missed = True
    else:
        sample, arms, means = predictions(results)
        codes = np.array([arm_code(name) for name in arms])
        best, missed = means.max(axis=1), codes[means.argmax(axis=1)] != sample.arms
    losses = missed * (np.clip(best, 0, 1) - scale(sample.rewards.astype(np.float64), experiment))
    rounds = ledger.decisions - ledger.statuses.get("not_shown", 0)
    return max(0.0, rounds * float(losses.mean()))


def shares_where_best(results: Results) -> dict[str, float]:
    """For each arm, the share of contexts where the model ranks it first."""
    _, arms, means = predictions(results)
    shares = np.bincount(means.argmax(axis=1), minlength=len(arms)) / len(means)
    return dict(zip(arms, shares.tolist(), strict=True))
