"""What may be an experiment's winner, and how a conclusion is put into words."""

from armstream_schemas import ArmstreamError, Experiment, limits
from armstream_schemas.errors import did_you_mean
from armstream_schemas.times import instant_ms

Winner = str | dict[str, float]


def who_takes_part(experiment: Experiment) -> str:
    """Those who get its winner. A conclusion exposes no unit that the rollout leaves out."""
    share = experiment.rollout
    return "everyone" if share == 1 else f"everyone in its rollout of {share * 100:g}%"


def why_not_a_winner(experiment: Experiment, winner: Winner) -> str | None:
    """Why the experiment could not serve it, if it could not."""
    if not experiment.actions:
        if not isinstance(winner, str):
            return "the winner is the name of an arm"
        if not 0 < len(winner) <= limits.NAME_CHARS:
            return f"an arm's name has 1 to {limits.NAME_CHARS} characters"
        if experiment.any_arms or winner in experiment.arm_names:
            return None
        return f"{winner!r} is not one of the arms{did_you_mean(winner, experiment.arm_names)}"
    if not isinstance(winner, dict) or winner.keys() != experiment.actions.keys():
        return f"give a value for each action ({', '.join(experiment.actions)})"
    for name, action in experiment.actions.items():
        if not action.min <= winner[name] <= action.max:
            return f"{name}={winner[name]:g} is outside {action.min:g} to {action.max:g}"
        steps = (winner[name] - action.min) / action.step if action.step else 0
        if abs(steps - round(steps)) > 1e-6:
            return f"{name}={winner[name]:g} is not {action.min:g} plus steps of {action.step:g}"
    return None


def check_conclusion(name: str, old: Experiment | None, new: Experiment) -> None:
    """Raise ArmstreamError if a definition leaves its experiment unable to serve the winner."""
    if new.concluded is None:
        return
    where = f"experiments.{name}"
    try:
        instant_ms(new.concluded.time)
    except ValueError as error:
        raise ArmstreamError(f"{where}.concluded.time: {error}") from None
    if not (problem := why_not_a_winner(new, new.concluded.winner)):
        return
    if old is None or old.concluded != new.concluded:
        raise ArmstreamError(f"{where}.concluded.winner: {problem}")
    raise ArmstreamError(
        f"{where}: it is concluded, and its winner {in_words(new.concluded.winner)} must stay "
        f"among the arms; first conclude it with another, or {how_to_reopen(name)}"
    )


def in_words(winner: Winner) -> str:
    """
    >>> in_words("short"), in_words({"price": 14.5, "days": 3.0})
    ("'short'", 'price=14.5, days=3')
    """
    if isinstance(winner, str):
        return repr(winner)
    return ", ".join(f"{name}={value:.10g}" for name, value in winner.items())


def how_to_reopen(name: str) -> str:
    return f"reopen it with `armstream conclude {name} --reopen`"
