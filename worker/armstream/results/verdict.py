"""An experiment's result in a plain sentence, which is no surer than the data."""

from typing import Literal

from msgspec import Struct

from armstream.policies.shapes import why_no_one_winner
from armstream.results.books.comparison import Difference
from armstream.results.books.lift import Lift
from armstream.results.figures import figure, percent, winner_name
from armstream.results.lift_words import caveat_of, interval_words, relative_lift
from armstream.results.results import Results
from armstream.results.standings import MARGIN, Claim
from armstream.results.winner import Leader, leader_of
from armstream_schemas import Experiment

Tone = Literal["good", "bad", "open"]

_TOO_EARLY = "Too early to tell."
_SET_A_HOLDOUT = "To measure what it earns over the baseline, give the experiment a holdout."
_SET_THE_GOAL = (
    "The other arms get too little traffic to be ruled out soon. "
    "For an earlier verdict, at some cost in reward, set goal: winner."
)


class Verdict(Struct):
    """What is known of the lift and of the best arm."""

    tone: Tone
    # A few words for a list. Those of a concluded experiment name the winner that it serves.
    label: str
    sentence: str
    # What else a reader should know, a sentence each.
    details: list[str]
    # The arm or the action that the evidence names, and what it shows of it.
    winner: str | dict[str, float] | None = None
    claim: Claim | None = None


def verdict_of(results: Results, now: int) -> Verdict:
    """Raises ArmstreamError if it needs the model, and that cannot be opened."""
    experiment = results.experiment
    if any(arm.outcomes for arm in results.ledger.arms.values()):
        leader = leader_of(results, results.time if experiment.concluded else now)
        verdict = _of_evidence(results.lift, leader, experiment)
        verdict.winner, verdict.claim = leader.winner, leader.claim
        if leader.is_starving and not experiment.is_stopped:
            verdict.details.append(_SET_THE_GOAL)
    elif experiment.concluded:
        verdict = Verdict("open", "", "It was concluded before any outcome.", [])
    else:
        waiting = f"Outcomes come as reward windows of {experiment.reward.window} close."
        verdict = Verdict("open", "too early", _TOO_EARLY, [waiting])
    if experiment.concluded:
        when = " once resumed" * experiment.is_paused
        verdict.label = f"serves {winner_name(experiment.concluded.winner)}{when}"
    if guards := " and ".join(stop.metric for stop in experiment.stops):
        verdict.details.insert(0, verdict.sentence)
        verdict.tone, verdict.label = "bad", "stopped by a guard"
        verdict.sentence = f"The guard on {guards} has stopped this experiment."
    return verdict


def _of_evidence(lift: Lift | None, leader: Leader, experiment: Experiment) -> Verdict:
    """The lift over the holdout comes first, because it is what the experiment is for."""
    arms, won = f"{leader.evidence[0].upper()}{leader.evidence[1:]}.", _winner_label(leader)
    if lift and (lift.doubt or lift.verdict):
        tone, label, sentence = _of_lift(lift, experiment)
        caveat = caveat_of(lift, experiment.holdout)
        details = [caveat, arms] if caveat else [arms]
        return Verdict(tone, f"{label}; {won}" if won else label, sentence, details)
    about_lift = _about_unclear_lift(lift, experiment)
    if won:
        return Verdict("good" if leader.claim == "best" else "open", won, arms, [about_lift])
    if experiment.concluded:
        return Verdict("open", "", "It was concluded with no clear result.", [arms, about_lift])
    if experiment.holdout or not why_no_one_winner(experiment):
        return Verdict("open", "too early", _TOO_EARLY, [arms, about_lift])
    return Verdict("open", "not measured", "Its gain is not being measured.", [arms, about_lift])


def _winner_label(leader: Leader) -> str | None:
    if leader.winner is None:
        return None
    standing = "best" if leader.claim == "best" else f"within {MARGIN:.0%} of the best"
    return f"{winner_name(leader.winner)} is {standing}"


def _of_lift(lift: Lift, experiment: Experiment) -> tuple[Tone, str, str]:
    if lift.doubt:
        return "open", "lift in doubt", "The lift over the baseline is in doubt."
    earns = "earned" if experiment.concluded else "earns"
    sentence = f"This experiment {earns} {_gain(lift.unclipped or lift)} than the baseline."
    return ("good", "earns more", sentence) if lift.verdict > 0 else ("bad", "earns less", sentence)


def _gain(lift: Difference) -> str:
    way = "more" if lift.value > 0 else "less"
    if shares := relative_lift(lift):
        least, most = sorted(map(abs, shares))
        return f"{percent(least).rstrip('%')} to {percent(most)} {way}"
    least, most = sorted(abs(end or 0) for end in (lift.lower, lift.upper))
    return f"{figure(least)} to {figure(most)} {way} for each decision"


def _about_unclear_lift(lift: Lift | None, experiment: Experiment) -> str:
    if not experiment.holdout:
        return _SET_A_HOLDOUT
    if lift is None or lift.lower is None:
        return "The holdout has too few units for a comparison with the baseline."
    return f"Against the baseline, anything from {interval_words(lift)} fits the data."
