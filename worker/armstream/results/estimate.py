"""Regret and the best arm, estimated from rewards alone. Rewards are scaled to [0, 1] here."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from armstream.policies.arrays import Floats
from armstream.results.books.arm_totals import ArmTotals
from armstream.results.books.ledger import OTHER_ARMS, Ledger, scale
from armstream.results.books.offers import UNLISTED, listed_offers
from armstream.results.books.sample import arm_code
from armstream.results.predictions import predictions, thinned_sample
from armstream.results.results import Results
from armstream_schemas import Experiment

_STRENGTHS = 2.0 ** np.arange(11)
_DRAWS = 1_000
# With many arms there are fewer draws, so that a scrape stays quick.
_MOST_VALUES = 100_000
_LEAST_DRAWS = 100
# One decision in this many may have had a choice of arms that the estimate knows nothing of.
_UNKNOWN_OFFERS = 1_000


def is_one_choice(experiment: Experiment) -> bool:
    """Whether an arm has one mean reward, the same for every context, item and position."""
    varies = experiment.features or experiment.arm_features or experiment.per_item
    return not (varies or experiment.actions or experiment.positions > 1)


def why_no_estimate(ledger: Ledger, experiment: Experiment) -> str | None:
    """None if it is sound: no decision is blamed for passing over arms that were not on offer."""
    if experiment.per_item:
        return "each item has its own best arm"
    if experiment.positions > 1:
        return "in a ranking, an arm's reward depends on its position"
    if experiment.needs_offers and not is_one_choice(experiment):
        return "the best arm depends on features and offers that are not all kept"
    unknown = ledger.offers.get(UNLISTED, 0)
    if experiment.any_arms:
        if OTHER_ARMS in ledger.arms:
            return "too many arms have come and gone"
        unknown += ledger.decisions - sum(ledger.offers.values())
    elif experiment.features:
        arms = set(experiment.arm_names)
        unknown += sum(count for offer, count in listed_offers(ledger.offers) if arms - offer)
    is_sound = experiment.actions or unknown * _UNKNOWN_OFFERS <= ledger.decisions
    return None if is_sound else "contexts limit the arms"


def regret_without_context(results: Results) -> tuple[float, float, float] | None:
    """The 5%, 50% and 95% points of the regret so far, or None before the first outcome."""
    ledger = results.ledger
    pulls = {name: np.array([arm.pulls]) for name, arm in ledger.arms.items() if arm.pulls}
    if not any(ledger.arms[name].count for name in pulls):
        return None
    lower, median, upper = regret_by(results, [ledger.decisions], pulls)[:, 0].tolist()
    return lower, median, upper


def regret_by(results: Results, decisions: Sequence[float], pulls: Mapping[str, Floats]) -> Floats:
    """Those three points (rows), by each of some moments (columns), given the pulls by then.

    A decision is compared with the best of the arms that were in play, and on offer, when it
    was made.
    """
    ledger, experiment = results.ledger, results.experiment
    pulled = {name: arm for name, arm in ledger.arms.items() if arm.pulls}
    arms = list(pulled.values())
    ended = {name for name, (_, until) in experiment.lifetimes.items() if until <= results.time}
    in_play = set(pulled if experiment.any_arms else experiment.arm_names) - ended
    # Under `arms: any`, the offers alone say when an arm could be chosen.
    firsts = [0 if experiment.any_arms else arm.first for arm in arms]
    lasts = [ledger.decisions if name in in_play else arm.last for name, arm in pulled.items()]
    draws = max(_LEAST_DRAWS, min(_DRAWS, _MOST_VALUES // len(arms)))
    means = _plausible_means(arms, [(arm.count, arm.total) for arm in arms], draws)
    shown = np.array([max(1 - arm.not_shown / arm.pulls, 0) for arm in arms])
    used = np.array([pulls[name] for name in pulled]) * shown[:, None]
    best = _mean_best(means, firsts, lasts, decisions)
    shortfall = np.zeros(draws)
    for offer, count in listed_offers(ledger.offers):
        if (offered := np.array([name in offer for name in pulled])).any():
            shortfall += count * np.maximum(best[:, -1] - means[:, offered].max(axis=1), 0)
    best -= shortfall[:, None] / ledger.decisions
    regrets = np.sort(np.maximum(best * used.sum(axis=0) - means @ used, 0.0), axis=0)
    return regrets[[draws // 20, draws // 2, -1 - draws // 20]]


def _mean_best(
    means: Floats, firsts: list[int], lasts: list[int], decisions: Sequence[float]
) -> Floats:
    """For each draw (row), the best mean in play, averaged over so many decisions (columns)."""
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


def regret_with_context(results: Results) -> float:
    """Regret against the current model: what its best arms would have paid, less what was paid."""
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
