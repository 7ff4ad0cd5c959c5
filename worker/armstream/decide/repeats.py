"""What a context gets if its id is still open. The shard and the local client both ask here."""

from msgspec.structs import replace

from armstream.decide.baseline import Served, baseline, stop_reason
from armstream.decide.catalog import Entry
from armstream.decide.checks import NO_ELIGIBLE_ARM, bad_offer
from armstream.formats.records import Refused
from armstream_schemas import Decision, Placement
from armstream_schemas.events import Decided


def answer_repeat(
    entry: Entry,
    first: Decision,
    offered: list[str] | None,
    now: int,
    first_offer: list[str] | None = None,
) -> Decision:
    """The answer to a context that repeats the id of `first`. It changes nothing.

    That is `first` again, unless the experiment is paused or concluded, or an arm of `first` is no
    longer on offer. Under `arms: any`, a repeat that lists no arms is taken to offer `first_offer`,
    or else the arms of `first`. An excluded id gets no winner.
    Raises Refused if no offered arm is eligible.

    >>> from armstream_schemas import parse_experiment
    >>> entry = Entry.of("e", parse_experiment("e", {"arms": ["a", "b", "c"]}))
    >>> first = Decision(id="1", experiment="e", arm="c", reason="policy", epoch=0, model=0, time=0)
    >>> [answer_repeat(entry, first, offer, now=0).arm for offer in (None, ["b", "c"], ["a", "b"])]
    ['c', 'c', 'a']
    """
    if entry.experiment.any_arms:
        offered = (first_offer or arms_of(first)) if offered is None else offered
        if refusal := bad_offer(offered):
            raise Refused(refusal.reason, refusal.detail)
    reason = stop_reason(entry.experiment)
    if reason == "concluded" and first.reason == "excluded":
        reason = None
    if not reason and _is_on_offer(entry, first, offered, now):
        return replace(first, repeat=True)
    served = (
        baseline(entry, offered, now, reason) if reason else _substitute(entry, first, offered, now)
    )
    if served is None:
        raise Refused(NO_ELIGIBLE_ARM.reason, NO_ELIGIBLE_ARM.detail)
    return replace(
        first,
        arm=served.arm or None,
        probability=None if served.action else 1.0,
        action=served.action,
        density=1.0 if served.action else None,
        ranking=served.ranking,
        reason=reason or "substitute",
        repeat=True,
        locked_until=None,
    )


def is_mixed(first: Decision, again: Decision | Decided) -> bool:
    """Whether the id has now been served two different arms, rankings or actions."""
    return again.action != first.action if first.action else arms_of(again) != arms_of(first)


def arms_of(decision: Decision | Decided) -> list[str]:
    """The arms that a decision serves, from the top. An action has none."""
    if decision.ranking:
        return [place.arm for place in decision.ranking]
    return [] if decision.arm is None else [str(decision.arm)]


def _is_on_offer(entry: Entry, first: Decision, offered: list[str] | None, now: int) -> bool:
    """A reset may have changed the actions' ranges, or turned actions into arms."""
    if not first.action:
        return set(entry.eligible([offered], now)[0]).issuperset(arms_of(first))
    ranges = entry.experiment.actions
    return first.action.keys() == ranges.keys() and all(
        ranges[name].min <= value <= ranges[name].max for name, value in first.action.items()
    )


def _substitute(
    entry: Entry, first: Decision, offered: list[str] | None, now: int
) -> Served | None:
    """The baseline. A ranking keeps its arms that are still on offer, and is filled up below."""
    served = baseline(entry, offered, now, "substitute")
    if served is None or not served.ranking:
        return served
    [eligible] = entry.eligible([offered], now)
    kept = [arm for arm in arms_of(first) if arm in eligible]
    order = list(dict.fromkeys(kept + eligible))[: len(served.ranking)]
    return Served(order[0], None, [Placement(arm, 1.0) for arm in order])
