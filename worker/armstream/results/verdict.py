"""An experiment's result in a plain sentence, which is no surer than the data."""

from typing import Literal, NamedTuple

from armstream.results.books.comparison import Difference
from armstream.results.books.lift import Lift
from armstream.results.figures import chance_in_words, figure, percent
from armstream.results.lift_words import caveat_of, interval_words, relative_lift
from armstream.results.status import ArmStatus, Status
from armstream_schemas import Experiment

# People look again and again, so a chance of 95% would often crown one of two equal arms.
SURE = 0.99
LEAST_OUTCOMES = 30
_TOO_EARLY = "Too early to tell."
_SET_A_HOLDOUT = "To measure what it earns over the baseline, give the experiment a holdout."


class Verdict(NamedTuple):
    tone: Literal["good", "bad", "open"]
    sentence: str
    # What else a reader should know, a sentence each.
    details: list[str]


def verdict_of(status: Status, experiment: Experiment) -> Verdict:
    """A lift over the holdout comes first, because that is a randomised comparison."""
    if not any(arm.outcomes for arm in status.arms):
        if experiment.concluded:
            return Verdict("open", "It was concluded before any outcome.", [])
        window = experiment.reward.window
        return Verdict("open", _TOO_EARLY, [f"Outcomes come as reward windows of {window} close."])
    lift, arms = status.lift, _about_arms(status, experiment)
    caveats = [caveat] if lift and (caveat := caveat_of(lift, experiment.holdout)) else []
    if lift and lift.doubt:
        return Verdict("open", "The lift over the baseline is in doubt.", [*caveats, arms])
    if lift and lift.verdict:
        earns = "earned" if experiment.concluded else "earns"
        sentence = f"This experiment {earns} {_gain(lift.unclipped or lift)} than the baseline."
        return Verdict("good" if lift.value > 0 else "bad", sentence, [*caveats, arms])
    about_lift = _about_unclear_lift(lift, experiment)
    if clear_winner(status) and not experiment.any_arms:
        return Verdict("good", arms, [about_lift])
    if experiment.concluded:
        return Verdict("open", "It was concluded with no clear result.", [arms, about_lift])
    if experiment.holdout or (len(_rivals(status)) > 1 and not experiment.any_arms):
        return Verdict("open", _TOO_EARLY, [arms, about_lift])
    return Verdict("open", "Its gain is not being measured.", [arms, about_lift])


def clear_winner(status: Status) -> ArmStatus | None:
    """The arm that is very likely the best for everyone, if there is one."""
    rivals = _rivals(status)
    sure = (arm for arm in rivals if (arm.chance_best or 0) >= SURE and len(rivals) > 1)
    return next((arm for arm in sure if arm.outcomes >= LEAST_OUTCOMES), None)


def _rivals(status: Status) -> list[ArmStatus]:
    return [arm for arm in status.arms if arm.chance_best is not None]


def _gain(lift: Difference) -> str:
    way = "more" if lift.value > 0 else "less"
    if shares := relative_lift(lift):
        least, most = sorted(map(abs, shares))
        return f"{percent(least).rstrip('%')} to {percent(most)} {way}"
    least, most = sorted(abs(it or 0) for it in (lift.lower, lift.upper))
    return f"{figure(least)} to {figure(most)} {way} for each decision"


def _about_unclear_lift(lift: Lift | None, experiment: Experiment) -> str:
    if not experiment.holdout:
        return _SET_A_HOLDOUT
    if lift is None or lift.lower is None:
        return "The holdout has too few units for a comparison with the baseline."
    return f"Against the baseline, anything from {interval_words(lift)} fits the data."


def _about_arms(status: Status, experiment: Experiment) -> str:
    if experiment.per_item:
        return "Each item has its own best arm."
    if experiment.actions:
        return "It chooses an action from a range, and so has no best arm."
    winner = clear_winner(status)
    if experiment.any_arms and winner:
        return f"“{winner.name}” has the highest mean, but each context brings its own arms."
    if winner:
        return f"“{winner.name}” is very likely the best arm."
    leader = max(status.arms, key=lambda arm: arm.chance_best or 0)
    if len(_rivals(status)) == 1 and not experiment.any_arms:
        return f"“{leader.name}” is the only eligible arm."
    if leader.chance_best and not experiment.any_arms:
        chance = chance_in_words(min(leader.chance_best, SURE))
        return f"“{leader.name}” leads. Its chance of being the best arm is {chance}."
    favourites = sorted(status.arms, key=lambda arm: -(arm.best_for or 0))[:3]
    parts = [f"“{it.name}” for {percent(it.best_for)}" for it in favourites if it.best_for]
    if parts:
        return f"Of all contexts, the model favours {', '.join(parts)}."
    return "The best arm depends on what each context offers."
