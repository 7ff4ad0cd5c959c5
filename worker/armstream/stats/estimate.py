"""Regret and the best arm, estimated from rewards alone. Rewards are scaled to [0, 1] here."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from armstream.model.model import Model
from armstream.stats.ledger import ArmTotals, Ledger, scale
from armstream.stats.offers import UNLISTED, listed_offers
from armstream.stats.sample import Sampled, arm_code
from armstream_schemas import Experiment
from armstream_schemas.resolve import takes_offers

Floats = NDArray[np.float64]

_STRENGTHS = 2.0 ** np.arange(11)
_DRAWS = 1_000
# With many arms there are fewer draws, so that a scrape stays quick.
_MOST_VALUES = 100_000
_LEAST_DRAWS = 100
# And fewer of the sampled contexts are put to the model.
_MOST_PREDICTIONS = 250_000
_LEAST_ROWS = 500
# One decision in this many may have had a choice of arms that the estimate knows nothing of.
_UNKNOWN_OFFERS = 1_000


def can_estimate(ledger: Ledger, experiment: Experiment) -> bool:
    """Not if decisions would be blamed for passing over arms that were not on offer."""
    if takes_offers(experiment):
        return False
    unknown = ledger.offers.get(UNLISTED, 0)
    if experiment.features:
        arms = set(experiment.arm_names)
        unknown += sum(count for offer, count in listed_offers(ledger.offers) if arms - offer)
    return bool(experiment.actions) or unknown * _UNKNOWN_OFFERS <= ledger.decisions


def regret_without_context(
    ledger: Ledger, experiment: Experiment, now: int
) -> tuple[float, float, float] | None:
    """The 5%, 50% and 95% points of the regret so far, or None before the first outcome.

    A decision is compared with the best of the arms that were in play, and on offer, when it
    was made.
    """
    pulled = {name: arm for name, arm in ledger.arms.items() if arm.pulls}
    arms = list(pulled.values())
    if not any(arm.count for arm in arms):
        return None
    ended = {name for name, (_, until) in experiment.lifetimes.items() if until <= now}
    in_play = set(experiment.arm_names) - ended
    lasts = [ledger.decisions if name in in_play else arm.last for name, arm in pulled.items()]
    draws = max(_LEAST_DRAWS, min(_DRAWS, _MOST_VALUES // len(arms)))
    means = _plausible_means(arms, [(arm.count, arm.total) for arm in arms], draws)
    used = np.array([max(arm.pulls - arm.not_shown, 0) for arm in arms])
    best = _mean_best(means, [arm.first for arm in arms], lasts)
    shortfall = np.zeros(draws)
    for offer, count in listed_offers(ledger.offers):
        if (offered := np.array([name in offer for name in pulled])).any():
            shortfall += count * np.maximum(best - means[:, offered].max(axis=1), 0)
    best -= shortfall / ledger.decisions
    regrets = np.sort(np.maximum((best[:, None] - means) @ used, 0.0))
    lower, median, upper = regrets[[draws // 20, draws // 2, -1 - draws // 20]].tolist()
    return lower, median, upper


def _mean_best(means: Floats, firsts: list[int], lasts: list[int]) -> Floats:
    """For each draw, the best mean in play, averaged over the decisions."""
    edges = np.union1d(firsts, lasts)
    starts, stops = np.searchsorted(edges, firsts), np.searchsorted(edges, lasts)
    # A row for each span between two edges. Most arms stay to the end, and take one pass together.
    best = np.zeros((len(edges) - 1, len(means)))
    staying = stops == len(best)
    for arm in np.flatnonzero(staying):
        best[starts[arm]] = np.maximum(best[starts[arm]], means[:, arm])
    best = np.maximum.accumulate(best)
    for arm in np.flatnonzero(~staying):
        spans = best[starts[arm] : stops[arm]]
        np.maximum(spans, means[:, arm], out=spans)
    return np.asarray(np.average(best, axis=0, weights=np.diff(edges)))


def chances_of_being_best(arms: Sequence[ArmTotals]) -> list[float]:
    """For each arm, the probability that its mean is the highest. It forgets by `half_life`."""
    evidence = [arm.recent for arm in arms]
    means = _plausible_means(arms, evidence, 4 * _DRAWS)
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
    counts, totals = np.array(evidence, dtype=np.float64).T / _dispersion(arms)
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


def _dispersion(arms: Sequence[ArmTotals]) -> float:
    """The rewards' variance, as a share of what rewards of 0 or 1 would have."""
    spread = most = 1.0
    for arm in arms:
        explained = arm.total**2 / max(arm.count, 1)
        spread += max(arm.squares - explained, 0.0)
        most += max(arm.total - explained, 0.0)
    return spread / most


def _log_beta(a: Floats, b: Floats) -> Floats:
    values = np.stack([a, b, a + b])
    logs = np.fromiter(map(math.lgamma, values.ravel().tolist()), np.float64).reshape(values.shape)
    result: Floats = logs[0] + logs[1] - logs[2]
    return result


def regret_with_context(ledger: Ledger, experiment: Experiment, model: Model, now: int) -> float:
    """Regret against the current model: what its best arms would have paid, less what was paid."""
    sample = _thinned(ledger, experiment)
    rewards = scale(sample.rewards.astype(np.float64), experiment)
    if experiment.actions:
        best = model.predict(sample.features, model.best_actions(sample.features))
        losses = np.clip(best, 0, 1) - rewards
    else:
        picks, best = _best_arms(experiment, model, sample.features, now)
        codes = np.array([arm_code(name) for name in experiment.arm_names])
        losses = (codes[picks] != sample.arms) * (best - rewards)
    rounds = ledger.decisions - ledger.statuses.get("not_shown", 0)
    return max(0.0, rounds * float(losses.mean()))


def shares_where_best(
    ledger: Ledger, experiment: Experiment, model: Model, now: int
) -> list[float]:
    """For each of the experiment's arms, the share of contexts where the model ranks it first."""
    picks, _ = _best_arms(experiment, model, _thinned(ledger, experiment).features, now)
    shares: list[float] = (
        np.bincount(picks, minlength=len(experiment.arm_names)) / len(picks)
    ).tolist()
    return shares


def _thinned(ledger: Ledger, experiment: Experiment) -> Sampled:
    sample = ledger.sample.columns(experiment)
    rows = max(_LEAST_ROWS, _MOST_PREDICTIONS // max(len(experiment.arm_names), 1))
    step = math.ceil(len(sample.arms) / rows)
    return Sampled._make(column[::step] for column in sample)


def _best_arms(
    experiment: Experiment, model: Model, features: NDArray[np.float32], now: int
) -> tuple[NDArray[np.intp], Floats]:
    """Among the arms that are in date, or among all if none is."""
    means = np.array(model.predict(features), dtype=np.float64)
    if available := model.available(now):
        means[:, ~np.isin(experiment.arm_names, available)] = -np.inf
    return means.argmax(axis=1), np.clip(means.max(axis=1), 0, 1)
