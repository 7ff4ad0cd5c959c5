"""Whether an experiment has one winner, and how sure that is."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from armstream.model import Model
from armstream.policies.shapes import why_no_one_winner
from armstream.results import estimate
from armstream.results.figures import chance_in_words
from armstream.results.predictions import in_date
from armstream.results.results import Results
from armstream.results.segments import reads_features, segments_of
from armstream.results.verdict import LEAST_OUTCOMES, SURE

# With features, a winner is the model's favourite in this share of contexts.
_MOST_CONTEXTS = 0.95
# Actions count as near each other within this share of each one's range.
_NEAR = 0.1


class Leader(NamedTuple):
    """`evidence` says in words how sure it is. `winner` is None if that is not sure enough."""

    winner: str | dict[str, float] | None
    evidence: str


def leader_of(results: Results, now: int) -> Leader:
    """Raises ArmstreamError if the model cannot be opened."""
    experiment = results.experiment
    if cause := why_no_one_winner(experiment):
        return Leader(None, f"there is no one winner, as {cause}")
    outcomes = round(sum(arm.count for arm in results.ledger.arms.values()))
    if outcomes < LEAST_OUTCOMES:
        return Leader(None, f"it is too early to tell, after {outcomes} outcomes")
    if experiment.actions:
        return _leading_action(results, results.model)
    if not (chances := _chances_of_arms(results, now)):
        return Leader(None, "no arm is between its from and until")
    arm = max(chances, key=chances.__getitem__)
    if (own := round(results.ledger.arm(arm).count)) < LEAST_OUTCOMES:
        return Leader(None, f"it is too early to tell: {arm!r} leads, but has only {own} outcomes")
    evidence = f"{arm!r} is best with a chance of {chance_in_words(chances[arm])}"
    evidence += f", after {outcomes:,} outcomes"
    if experiment.features and (share := _share_where_best(results, arm)) < _MOST_CONTEXTS:
        return Leader(
            None,
            f"there is no one winner so far, as the best arm depends on the context: {arm!r} "
            f"earns the most, but is best for only {share:.0%} of contexts",
        )
    return _if_sure(arm, chances[arm], evidence)


def _chances_of_arms(results: Results, now: int) -> dict[str, float]:
    """For each declared arm that is in date, the chance that its mean reward is the highest."""
    if not (arms := in_date(results.experiment, now)):
        return {}
    chances = estimate.chances_of_being_best([results.ledger.arm(name) for name in arms])
    return dict(zip(arms, chances, strict=True))


def _share_where_best(results: Results, arm: str) -> float:
    if not results.ledger.sample.seen:
        return 0
    if reads_features(results):
        return estimate.shares_where_best(results).get(arm, 0)
    # A model that ignores features favours one arm everywhere, so the sampled rewards must tell.
    by_feature = segments_of(results).values()
    lost = (sum(it.share for it in groups if it.best != arm) for groups in by_feature)
    return 1 - max(lost, default=0)


def _leading_action(results: Results, model: Model) -> Leader:
    """No action is sure to be the very best. Those near the model's best must beat the rest."""
    actions, sample = results.experiment.actions, results.ledger.sample.columns(results.experiment)
    [best] = model.best_actions(np.empty((1, 0), np.float32))
    spans = np.array([it.max - it.min for it in actions.values()])
    is_near = (np.abs(sample.actions - best) <= _NEAR * spans).all(axis=1)
    near, far = (sample.rewards[rows].astype(float) for rows in (is_near, ~is_near))
    if min(len(near), len(far)) < LEAST_OUTCOMES:
        return Leader(None, "it is too early to tell, as few actions have been compared")
    # As if each group had also met one reward at the other end of the range.
    low, high = results.experiment.reward.bounds
    variance = sum(it.var() / len(it) + ((high - low) / len(it)) ** 2 for it in (near, far))
    chance = NormalDist().cdf((near.mean() - far.mean()) / variance**0.5)
    action = {name: float(f"{value:.10g}") for name, value in zip(actions, best, strict=True)}
    evidence = "actions near the model's best earn more than the rest with a chance of "
    return _if_sure(action, chance, evidence + chance_in_words(chance))


def _if_sure(winner: str | dict[str, float], chance: float, evidence: str) -> Leader:
    if chance >= SURE:
        return Leader(winner, evidence)
    return Leader(None, f"it is too early to tell: {evidence}, and {SURE:.0%} is needed")
