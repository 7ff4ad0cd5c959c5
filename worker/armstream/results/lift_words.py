"""The lift as the commands and the console write it."""

from armstream.results.books.comparison import Difference
from armstream.results.books.lift import Lift
from armstream.results.figures import figure, percent


def lift_words(lift: Lift | None) -> str:
    """A few words for a table: the interval, unless it cannot be believed."""
    if lift is None:
        return "-"
    return "in doubt" if lift.doubt else interval_words(lift)


def interval_words(lift: Difference | None) -> str:
    """As a share of the baseline's reward, if that is known well enough."""
    if lift is None or lift.lower is None or lift.upper is None:
        return "too early"
    ends = relative_lift(lift)
    write = percent if ends else figure
    words = " to ".join("+" * (end > 0) + write(end) for end in ends or (lift.lower, lift.upper))
    return words if ends else f"{words} per decision"


def relative_lift(lift: Difference) -> tuple[float, float] | None:
    """The interval's ends as shares of the baseline's mean reward.

    Most of the doubt is about that mean, as the holdout is the smaller group. So each end is
    divided by the baseline that would go with it, or by the measured one if that gives more room.
    """
    if lift.lower is None or lift.upper is None or min(lift.holdout_mean, lift.policy_mean) <= 0:
        return None
    if lift.policy_mean - lift.upper < lift.holdout_mean / 2:
        return None
    lowers, uppers = (
        (end / lift.holdout_mean, end / (lift.policy_mean - end))
        for end in (lift.lower, lift.upper)
    )
    return min(lowers), max(uppers)


def caveat_of(lift: Lift, holdout: float) -> str | None:
    """Why the lift gives no verdict, or else what clipping does to its size."""
    if lift.wrong_share is not None:
        return (
            f"The holdout has {percent(lift.wrong_share)} of the outcomes, and should have "
            f"{percent(holdout)}. Check that the application logs every decision of both groups, "
            "with its unit and its reason."
        )
    if lift.doubt == "missing" and lift.missing:
        return (
            f"{percent(lift.missing.policy_mean)} of the policy's outcomes are unshown or have no "
            f"reward, against {percent(lift.missing.holdout_mean)} of the holdout's. The rest are "
            "not alike, so report both groups in the same way."
        )
    if lift.doubt == "clipping" or _is_resized(lift):
        return (
            f"Clipping matters: the lift is {interval_words(lift)} in clipped rewards, and "
            f"{interval_words(lift.unclipped)} in rewards as they were sent. The policy learns "
            "from the clipped ones, so consider a wider reward.range."
        )
    return None


def _is_resized(lift: Lift) -> bool:
    """Whether clipping moves the lift by more than its interval allows for."""
    if not lift.unclipped or lift.lower is None or lift.upper is None:
        return False
    return not lift.lower <= lift.unclipped.value <= lift.upper
