"""Read armstream's own JSON: the source of contexts and rewards.

A batch in the usual spelling is checked and decoded whole. Any other is read record by record,
which finds what is wrong with each.
"""

from collections.abc import Callable
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from armstream.decide.reading import (
    NULL,
    RawContext,
    Short,
    as_id,
    as_optional_id,
    decode,
    read_context,
)
from armstream.formats.records import Record, Refused
from armstream.formats.state import SECOND_MS, Mark, StoredReward
from armstream_schemas import Reward, limits
from armstream_schemas.experiment_parts import MetricName, Name, Number

T = TypeVar("T")

# Arguments of `bytes.translate` that keep line breaks, and a "{" for each opening bracket.
_OUTLINE = bytes.maketrans(b"[", b"{"), bytes(set(range(256)) - set(b"{[\n"))
_MAY_BE_DEEP = b"{" * (limits.NESTING + 1)


class Read(NamedTuple, Generic[T]):
    """What a source makes of records: each event with its experiment and record, and refusals."""

    experiments: list[str]
    events: list[T]
    records: list[Record]
    refused: list[tuple[Record, Refused]]


class _UsualContext(RawContext, gc=False):
    arm_features: None = None


class _UsualReward(Struct, gc=False):
    experiment: str
    reward: Number | None = None
    metrics: Annotated[dict[MetricName, Number], Meta(max_length=limits.METRICS)] | None = None
    id: Short | None = None
    unit: Short | None = None
    arm: Name | None = None
    reward_id: Short | None = None
    time: Annotated[int, Meta(ge=limits.EARLIEST_TIME)] | None = None
    shown: bool | None = None
    truth: None = None
    fallback: None = None


class _Names(Struct):
    id: Any = None
    experiment: Any = None


_usual_context: msgspec.json.Decoder[RawContext] = msgspec.json.Decoder(_UsualContext)
_usual_reward = msgspec.json.Decoder(_UsualReward)
_reward = msgspec.json.Decoder(Reward)
_names = msgspec.json.Decoder(_Names)


def read_contexts(records: list[Record]) -> Read[RawContext]:
    usual = _decode_all(records, _usual_context)
    if usual is None or not _has_usual_json(usual):
        return _one_by_one(
            records, lambda record: ((event := read_context(record.value)).experiment, event)
        )
    return Read([context.experiment for context in usual], usual, records, [])


def _has_usual_json(contexts: list[RawContext]) -> bool:
    """Whether all features are objects and no meta is null. None of them has a line break."""
    features = list(filter(None, [context.features for context in contexts]))
    metas = filter(None, [context.meta for context in contexts])
    return b"\n".join([b"", *features]).count(b"\n{") == len(features) and NULL not in metas


def read_rewards(records: list[Record], now: int) -> Read[StoredReward]:
    usual = _decode_all(records, _usual_reward)
    rewards = [
        StoredReward(
            event.id or event.unit or "",
            time if (time := event.time or record.timestamp) < now else now,
            event.reward,
            event.reward_id,
            event.shown,
            None,
            None if event.id else "unit",
            event.arm,
            _margin(event.time, record) if event.time and not event.id else 0,
            event.metrics or None,
        )
        for event, record in zip(usual or (), records, strict=False)
        if (event.id or (event.unit and event.shown is not False))
        and (event.reward is not None or event.metrics)
    ]
    if usual is None or len(rewards) < len(records):
        return _one_by_one(records, lambda record: read_reward(record, now))
    return Read([event.experiment for event in usual], rewards, records, [])


def read_reward(record: Record, now: int) -> tuple[str, StoredReward]:
    """Return the experiment's name and the reward. Raises Refused."""
    event = decode(record.value, _reward)
    if not event.experiment:
        raise Refused("malformed", "not a valid event: a reward needs an `experiment`")
    event.metrics = {
        name: value for name, value in (event.metrics or {}).items() if value is not None
    }
    (id, mark), reward, metrics = _subject(event), event.reward, _read_metrics(event.metrics)
    if reward is not None:
        reward = _number("reward", reward)
    elif event.shown is None and not metrics:
        raise Refused("malformed", "a reward event needs reward or shown, or metrics")
    if (truth := event.truth) is not None:
        _number("truth", max(abs(truth.mean), abs(truth.best_mean), abs(truth.best_reward or 0)))
    if event.time is not None:
        check_milliseconds("time", event.time)
    time = int(min(record.timestamp if event.time is None else event.time, now))
    reward_id = as_optional_id("reward_id", event.reward_id)
    arm = None if event.arm in (None, "") else str(event.arm)
    if arm and len(arm) > limits.NAME_CHARS:
        raise Refused("too_large", f"arm is longer than {limits.NAME_CHARS} characters")
    margin = _margin(event.time, record) if event.time and mark == "unit" else 0
    return event.experiment, StoredReward(
        id, time, reward, reward_id, event.shown, truth, mark, arm, margin, metrics or None
    )


def _read_metrics(given: dict[str, Any]) -> dict[str, float]:
    if len(given) > limits.METRICS:
        raise Refused("too_large", f"more than {limits.METRICS} metrics")
    for name in given:
        if len(name) > limits.METRIC_NAME_CHARS:
            detail = f"the metric {name!r:.80} is longer than {limits.METRIC_NAME_CHARS} characters"
            raise Refused("too_large", detail)
    return {name: _number(f"metrics.{name}", value) for name, value in given.items()}


def _margin(time: float, record: Record) -> int:
    """How much later than `time` a reward may have happened. A whole second covers that second.

    It cannot have happened after its record was written, but some producers copy the event's own
    time to the record.
    """
    if time % SECOND_MS:
        return 0
    written = record.timestamp - int(time)
    return written if 0 < written < SECOND_MS else SECOND_MS - 1


def _subject(event: Reward) -> tuple[str, Mark | None]:
    """The id or the unit that a reward names, and its mark."""
    is_empty = event.reward is None and not event.metrics
    if event.id is not None:
        is_fallback = event.fallback and event.shown is False and is_empty
        return as_id("id", event.id), "fallback" if is_fallback else None
    if event.unit is None:
        raise Refused("malformed", "not a valid event: a reward needs an `id`, or a `unit`")
    if is_empty or event.shown is False:
        raise Refused("malformed", "a reward by unit needs a reward or metrics; `shown` goes by id")
    return as_id("unit", event.unit), "unit"


def check_milliseconds(field: str, time: float) -> None:
    if time < limits.EARLIEST_TIME:
        detail = f"{field} {time!s:.30} is before 1973: give Unix milliseconds, not seconds"
        raise Refused("out_of_range", detail)


def read_names(record: Record) -> tuple[str | None, str | None]:
    """The id and the experiment of a refused record, where they can be read."""
    try:
        names = decode(record.value, _names)
    except Refused:
        return None, None
    return (
        str(names.id)[: limits.ID_BYTES] if type(names.id) in (str, int) else None,
        names.experiment[: limits.NAME_CHARS] if isinstance(names.experiment, str) else None,
    )


def _decode_all(records: list[Record], decoder: msgspec.json.Decoder[T]) -> list[T] | None:
    """None unless every record passes the checks of `decode`, and needs none of its mending."""
    values = [record.value or b"" for record in records]
    if not values:
        return []
    whole = b"\n".join(values)
    outline = whole.translate(*_OUTLINE)
    is_long = max(map(len, values)) > limits.RECORD_BYTES
    if is_long or _MAY_BE_DEEP in outline or outline.count(b"\n") >= len(values):
        return None
    try:
        if not whole.isascii():
            whole.decode()
        return list(map(decoder.decode, values))
    except (UnicodeDecodeError, msgspec.DecodeError):
        return None


def _one_by_one(records: list[Record], read: Callable[[Record], tuple[str, T]]) -> Read[T]:
    result = Read[T]([], [], [], [])
    for record in records:
        try:
            name, event = read(record)
        except Refused as refusal:
            result.refused.append((record, refusal.with_traceback(None)))
        else:
            result.experiments.append(name)
            result.events.append(event)
            result.records.append(record)
    return result


def _number(field: str, value: float | str) -> float:
    try:
        number = float(value)
    except ValueError:
        raise Refused("malformed", f"{field} is not a number: {value!r:.60}") from None
    if abs(number) <= limits.REWARD_SIZE:
        return number
    if abs(number) < float("inf"):
        raise Refused("out_of_range", f"{field} is beyond ±{limits.REWARD_SIZE:g}")
    raise Refused("malformed", f"{field} is not a finite number: {value!r:.60}")
