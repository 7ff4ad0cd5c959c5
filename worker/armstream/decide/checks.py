"""Which contexts an experiment cannot decide for. They must be left out of `decide`."""

from itertools import repeat

from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts
from armstream.formats.records import Refused
from armstream_schemas import limits

NO_ELIGIBLE_ARM = Refused("no_eligible_arm", "no arm is both offered and in the experiment now")
_NONE_OFFERED = Refused(
    "no_eligible_arm", "the experiment has arms: any, so a context lists its arms"
)
_BAD_NAME = Refused("malformed", f"an arm's name has 1 to {limits.NAME_CHARS} characters")
NO_ITEM = Refused("malformed", "the experiment is per_item, so a context needs an item")


def undecidable(entry: Entry, contexts: Contexts, now: int) -> dict[int, Refused]:
    """Why each row can have no decision, for those that cannot."""
    found: dict[int, Refused] = {}
    if entry.arms:
        available, offers = entry.available(now), contexts.arms
        if not available or offers.count(None) < len(offers):
            found = dict.fromkeys(_without_an_arm(available, offers), NO_ELIGIBLE_ARM)
    elif entry.experiment.any_arms:
        found = {
            row: refusal for row, arms in enumerate(contexts.arms) if (refusal := bad_offer(arms))
        }
    if entry.experiment.per_item:
        items = contexts.items or repeat(None, contexts.count)
        found |= {row: NO_ITEM for row, item in enumerate(items) if item is None}
    return found


def bad_offer(arms: list[str] | None) -> Refused | None:
    """Why an experiment with `arms: any` cannot take these arms, if it cannot."""
    if not arms:
        return _NONE_OFFERED
    return _BAD_NAME if "" in arms or max(map(len, arms)) > limits.NAME_CHARS else None


def _without_an_arm(available: frozenset[str], offers: list[list[str] | None]) -> list[int]:
    return [
        row
        for row, offer in enumerate(offers)
        if available.isdisjoint(available if offer is None else offer)
    ]
