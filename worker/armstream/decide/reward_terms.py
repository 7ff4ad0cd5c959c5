"""What an experiment's terms refuse of a reward. The worker, the server and tests all ask here."""

from collections.abc import Set

from armstream.formats.chunks import Terms
from armstream.formats.records import Refused
from armstream.formats.state import StoredReward
from armstream_schemas.errors import did_you_mean

NO_ARM = Refused("malformed", "the experiment has positions, so a reward names its arm")
NOT_BY_UNIT = Refused("malformed", "a reward needs an id, as the experiment has no reward.by_unit")
_OUTSIDE = "outside [0, 1]: declare the experiment's reward.range"


def refusal_under(terms: Terms, reward: StoredReward, declared: Set[str]) -> Refused | None:
    """What these terms alone have against a reward, whichever decision it is for."""
    if reward.mark == "unit" and not terms.by_unit:
        return NOT_BY_UNIT
    if terms.positions > 1 and has_values(reward) and reward.arm is None:
        return NO_ARM
    return bad_values(reward, terms, declared)


def has_values(reward: StoredReward) -> bool:
    """Whether the event says more than that its decision was shown, or was not."""
    return reward.reward is not None or reward.metrics is not None


def bad_values(reward: StoredReward, terms: Terms, declared: Set[str]) -> Refused | None:
    """What is wrong with the event's reward or metrics, if anything is.

    A metric that was `declared` after the decision was made is no fault, or adding one would cost
    all pending decisions their rewards. No value is quoted, as it may be a source's, and private.
    """
    if terms.range is None and not 0 <= (reward.reward or 0) <= 1:
        return Refused("out_of_range", f"the reward is {_OUTSIDE}")
    if reward.metrics is None:
        return None
    for name in () if reward.metrics.keys() <= declared else reward.metrics:
        if name not in declared and all(name != metric.name for metric in terms.metrics):
            hint = did_you_mean(name, declared)
            return Refused("malformed", f"the experiment has no metric {name!r}{hint}")
    for metric in terms.metrics if terms.range is None else ():
        if not 0 <= metric.weight * reward.metrics.get(metric.name, 0) <= 1:
            return Refused("out_of_range", f"metrics.{metric.name} times its weight is {_OUTSIDE}")
    return None
