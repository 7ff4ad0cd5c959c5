"""Whether an experiment has one winner. The console and every command ask here."""

from typing import NamedTuple

import numpy as np

from armstream.policies.actions import ActionSpace
from armstream.policies.shapes import why_no_one_winner
from armstream.results import estimate
from armstream.results.books.ledger import is_one_choice
from armstream.results.figures import chance_in_words, percent, winner_name
from armstream.results.predictions import in_date
from armstream.results.results import Results
from armstream.results.segments import reads_features, segments_of
from armstream.results.standings import MARGIN, Claim, Standings, standings_of

# With features, a winner is the model's favourite in this share of contexts.
_MOST_CONTEXTS = 0.95
# The rivals are starved once the leader has this share, after so many outcomes.
_STARVING_SHARE, _STARVING_OUTCOMES = 0.9, 1_000
# Release 0.2.0 named an arm at this chance, after so many of its outcomes.
_EARLIER_CHANCE, _EARLIER_OUTCOMES = 0.99, 30


class Leader(NamedTuple):
    """`evidence` is a clause that says what is known. With no `claim`, there is no `winner`."""

    evidence: str
    winner: str | dict[str, float] | None = None
    claim: Claim | None = None
    # Whether the rivals get so little traffic that `goal: winner` would bring a verdict sooner.
    is_starving: bool = False


def leader_of(results: Results, now: int) -> Leader:
    """It opens the model only to check a claim, and raises ArmstreamError if it cannot."""
    experiment, contest = results.experiment, results.ledger.contest
    if cause := why_no_one_winner(experiment):
        return Leader(f"there is no one winner, as {cause}")
    if chances := chances_at_earlier_conclusion(results):
        return _earlier_leader(results, chances)
    if not experiment.actions and len(arms := in_date(experiment, now)) < 2:
        if not arms:
            return Leader("no arm is between its from and until")
        return Leader(f"“{arms[0]}” is the only eligible arm", arms[0], "best")
    if contest is None or (standings := standings_of(results, now)) is None:
        return Leader("it is too early to tell, as few randomised outcomes have been compared")
    if standings.clipping_matters:
        return Leader(
            "there is no winner, as clipping matters: what leads in clipped rewards is behind in "
            "rewards as they were sent, so consider a wider reward.range"
        )
    if experiment.actions:
        return _leading_action(results, standings)
    return _leading_arm(results, standings, contest.moments[0])


def chances_at_earlier_conclusion(results: Results) -> dict[str, float]:
    """What an experiment that release 0.2.0 concluded showed. It has no contest, nor will have."""
    experiment, ledger = results.experiment, results.ledger
    if ledger.contest or not (experiment.concluded and is_one_choice(experiment)):
        return {}
    arms = list(filter(None, ledger.arms)) if experiment.any_arms else None
    if not (ledger.statuses and (arms := arms or in_date(experiment, results.time))):
        return {}
    chances = estimate.chances_of_being_best([ledger.arm(name) for name in arms])
    return dict(zip(arms, chances, strict=True))


def _earlier_leader(results: Results, chances: dict[str, float]) -> Leader:
    arm = max(chances, key=chances.__getitem__)
    if chances[arm] >= _EARLIER_CHANCE and results.ledger.arm(arm).outcomes >= _EARLIER_OUTCOMES:
        return Leader(f"“{arm}” is very likely the best arm", arm, "best")
    chance = chance_in_words(min(chances[arm], _EARLIER_CHANCE))
    return Leader(f"“{arm}” leads, and its chance of being the best arm is {chance}")


def _leading_arm(results: Results, standings: Standings, outcomes: int) -> Leader:
    experiment, arm = results.experiment, standings.leader
    after = f"after {outcomes:,} randomised outcomes"
    is_starving = (
        experiment.goal == "reward"
        and standings.share > _STARVING_SHARE
        and outcomes >= _STARVING_OUTCOMES
    )
    if standings.claim is None:
        evidence = f"it is too early to tell which arm is the best, {after}"
        return Leader(evidence, is_starving=is_starving)
    if experiment.features and (share := _share_where_best(results, arm)) < _MOST_CONTEXTS:
        return Leader(
            "there is no one winner so far, as the best arm depends on the context: "
            f"“{arm}” is the best for only {percent(share)} of contexts"
        )
    if standings.claim == "best":
        return Leader(f"“{arm}” is very likely the best arm, {after}", arm, "best")
    evidence = f"no arm is more than {MARGIN:.0%} better than “{arm}”, {after}"
    return Leader(evidence, arm, "near_best", is_starving)


def _share_where_best(results: Results, arm: str) -> float:
    if not results.ledger.sample.seen:
        return 0
    if reads_features(results):
        return estimate.shares_where_best(results).get(arm, 0)
    # A model that ignores features favours one arm everywhere, so the sampled rewards must tell.
    by_feature = segments_of(results).values()
    lost = (sum(group.share for group in groups if group.best != arm) for groups in by_feature)
    return 1 - max(lost, default=0)


def _leading_action(results: Results, standings: Standings) -> Leader:
    """No action is sure to be the very best. The claim is for the part of the range around it."""
    too_early = Leader("it is too early to tell which part of the range of actions is the best")
    if standings.claim is None:
        return too_early
    best = results.model.best_actions(np.empty((1, 0), np.float32))
    [part], _ = ActionSpace(results.experiment).parts_of(best)
    if str(part) != standings.leader:
        return too_early
    values = zip(results.experiment.actions, best[0], strict=True)
    action = {name: float(f"{value:.10g}") for name, value in values}
    near = f"actions near {winner_name(action)}"
    if standings.claim == "best":
        return Leader(
            f"{near} very likely earn more than any other part of the range", action, "best"
        )
    evidence = f"no part of the range is more than {MARGIN:.0%} better than {near}"
    return Leader(evidence, action, "near_best")
