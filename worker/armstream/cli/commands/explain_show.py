"""What `armstream explain` found, as text."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from msgspec import Raw

from armstream.cli.terminal import output
from armstream.results.explain.findings import Choice, Event, Explained, Findings
from armstream.results.figures import duration
from armstream_schemas import Experiment

_ARMS_LISTED = 20
_REASONS = {
    "policy": "drawn by the policy",
    "holdout": "held out, so it got the baseline",
    "locked": "it kept the unit's earlier arm",
    "paused": "the experiment was paused, or a guard had stopped it",
    "concluded": "the experiment was concluded, so it got the winner if that was on offer",
    "excluded": "its unit was outside the rollout, so it got the baseline",
    "substitute": "its id was repeated when the first arm was no longer on offer",
}


def show(found: Findings, whose: str, experiment: Experiment, now: int) -> None:
    count = len(found.decisions)
    decisions = (
        f"{'the latest ' * ('decisions' in found.cut)}{count:,} decision{'s' * (count != 1)}"
    )
    since = f"{_date(found.since)}, {duration(now - found.since)} ago"
    output.say(f"{found.experiment}, {whose}: {decisions} since {since}")
    if "decisions" in found.cut:
        output.say("There are earlier ones: raise --limit.")
    for it in found.decisions:
        output.say()
        output.say(f"{_date(it.time)}  id {it.id}" + (f"  unit {it.unit}" if it.unit else ""))
        for label, text in _lines(it, experiment):
            output.say(f"  {label:<10}{text}")
    if found.rewards_sent:
        _show_sent(found)
    if found.dead_letters:
        output.say()
        output.say(f"Dead letters{', the latest' * ('dead_letters' in found.cut)}:")
    for letter in found.dead_letters:
        where = f"{letter.topic}, partition {letter.partition}, offset {letter.offset}"
        output.say(f"  {_date(letter.time)}  {letter.reason}: {letter.detail} ({where})")


def advise(found: Findings, *, by_id: bool) -> None:
    """What to try when there is no decision."""
    if found.contexts and found.dead_letters:
        output.note("Its context was sent. See whether a dead letter says that it was refused.")
    elif found.contexts:
        output.note("Its context was sent, and has no answer yet. Is a worker running?")
    else:
        other = "--unit, if this is a user" if by_id else "--id, if the context had no unit"
        output.note(
            f"Try an earlier --since, such as 7d, as far back as the topics keep records; or "
            f"{other}. Names must match exactly, and so must --prefix. A local decision shows "
            "once Kafka has it."
        )


def _lines(it: Explained, experiment: Experiment) -> Iterator[tuple[str, str]]:
    if it.item:
        yield "item", it.item
    if it.ranking:
        yield "served", "a ranking; each probability is given the positions above"
        for number, place in enumerate(it.ranking, start=1):
            earned = f", reward {_number(place.reward)}" * (it.status is not None)
            earned += f", {_metrics(place.metrics)}" if place.metrics else ""
            earned += ", not shown" * (not place.shown)
            yield "", f"{number}. {place.arm}, with probability {place.probability:.3g}{earned}"
    else:
        chance = ("density", it.density) if it.action else ("probability", it.probability)
        yield "served", f"{_served(it)}, with {chance[0]} {chance[1]:.3g}"
    where = ", in the application" * it.local
    yield "reason", f"{it.reason}: {_REASONS.get(it.reason, 'unknown')}{where}"
    earlier = ", not the live one" * (it.epoch != experiment.epoch)
    yield "model", f"version {it.model:,} of epoch {it.epoch}{earlier}"
    if it.window:
        declared = " (only declared features are kept)" * (experiment.keep_features == "declared")
        yield "features", f"{_json(it.features)}{declared}"
    if it.arms:
        more = len(it.arms) - _ARMS_LISTED
        yield "offered", ", ".join(it.arms[:_ARMS_LISTED]) + f", and {more:,} more" * (more > 0)
    for arm in [place.arm for place in it.ranking or ()] or [it.arm or ""]:
        if it.arm_features and arm in it.arm_features:
            yield "arm", f"{arm} has {_json(it.arm_features[arm])}"
    for (served, reason), count in Counter((_served(r), r.reason) for r in it.repeats).items():
        yield "repeats", f"{count:,}, answered with {served} ({reason})"
    if it.mixed:
        yield "mixed", "this id was served two arms, so it teaches nothing"
    yield from _reward_lines(it)


def _reward_lines(it: Explained) -> Iterator[tuple[str, str]]:
    if it.status:
        first = f"; the first came after {duration(it.delay_ms)}" if it.delay_ms is not None else ""
        yield "outcome", f"{it.status.replace('_', ' ')}, with reward {_number(it.reward)}{first}"
        if it.metrics:
            yield "metrics", _metrics(it.metrics)
        if it.weights:
            parts = (f"{_number(weight)} × {name}" for name, weight in it.weights.items())
            yield "", f"the reward includes {' and '.join(parts)}"
    elif it.window == "open":
        yield (
            "outcome",
            f"none yet; the window is open, for rewards up to {_date(it.window_ends or 0)}",
        )
        for event in it.joined or ():
            yield "joined", f"{_date(event.time)}  {_event(event)}"
        if not it.joined:
            yield "joined", "no reward so far"
    else:
        yield "outcome", "not found, nor are its features; try an earlier --since"


def _show_sent(found: Findings) -> None:
    output.say()
    output.say(f"Sent to the rewards topic{', the latest' * ('rewards_sent' in found.cut)}:")
    for it in found.rewards_sent:
        whose = f"id {it.id}" if it.id is not None else f"unit {it.unit}"
        refused = f"; refused as {it.refused}" if it.refused else ""
        output.say(f"  {_date(it.time)}  for {whose}: {_event(it)}{refused}")
    output.say(
        "Sent is not joined: a decision's own lines say what counted. "
        "Rewards from a source are not listed here."
    )


def _served(it: Choice) -> str:
    if it.action:
        return ", ".join(f"{name} {value:g}" for name, value in it.action.items())
    return ", ".join(place.arm for place in it.ranking) if it.ranking else it.arm or ""


def _event(it: Event) -> str:
    parts = {
        f"reward {_number(it.reward)}": it.reward is not None,
        _metrics(it.metrics or {}): it.metrics,
        "shown" if it.shown else "not shown": it.shown is not None and not it.fallback,
        "the application used its fallback": it.fallback,
        f"arm {it.arm}": it.arm is not None,
        f"reward_id {it.reward_id}": it.reward_id is not None,
    }
    return ", ".join(text for text, is_so in parts.items() if is_so) or "nothing"


def _metrics(metrics: Mapping[str, float | str | None]) -> str:
    return ", ".join(f"{name} {_number(value)}" for name, value in metrics.items())


def _number(value: float | str | None) -> str:
    return "unknown" if value is None else value if isinstance(value, str) else f"{value:.15g}"


def _json(value: Raw | None) -> str:
    text = "null" if value is None else bytes(value).decode(errors="replace")
    return "none" if text in ("null", "{}") else text


def _date(ms: int) -> str:
    try:
        return f"{datetime.fromtimestamp(ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError, OSError):
        return f"{ms} ms"
