"""Turn a caller's arguments into events and JSON, and raise for what the worker would refuse."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream_producers.client.answers import FallbackArm, RefusedError
from armstream_producers.client.arguments import (
    ArmsLike,
    Name,
    as_arms,
    as_features,
    as_name,
    is_collection,
)
from armstream_schemas import Context, Reward, limits

# One of `decide_many`'s contexts. A mapping holds the arguments of `decide`, except `timeout`.
ContextLike = Context | Mapping[str, Any]

_FIELDS = {"experiment", "features", "id", "arms", "unit", "meta", "item"}
_IDS_AT_ONCE = 64
_unused_ids: list[str] = []


def _plain_number(value: Any) -> Any:
    """Numpy's and pandas' values are written as Python's."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


_encode = msgspec.json.Encoder(enc_hook=_plain_number).encode
_read_reward = msgspec.json.Decoder(Reward).decode


def new_id() -> str:
    """A random UUID. They are made in bulk, as `uuid.uuid4()` would slow each decision."""
    try:
        return _unused_ids.pop()
    except IndexError:
        digits = os.urandom(16 * _IDS_AT_ONCE).hex()
        _unused_ids.extend(
            [
                f"{id[:8]}-{id[8:12]}-4{id[13:16]}-a{id[17:20]}-{id[20:]}"
                for id in [digits[start : start + 32] for start in range(0, len(digits), 32)]
            ]
        )
        return new_id()


def forget_unused_ids() -> None:
    """For a forked child, which would otherwise give out the same ids as its parent."""
    _unused_ids.clear()


def make_context(
    experiment: str,
    features: Mapping[str, Any] | None = None,
    id: Name | None = None,
    arms: ArmsLike | None = None,
    unit: Name | None = None,
    meta: Any = None,
    item: Name | None = None,
    new_id: Callable[[], str] = new_id,
) -> Context:
    return Context(
        new_id() if id is None else _id("an id", id),
        experiment if type(experiment) is str else _name("an experiment", experiment),
        None if features is None else as_features(features),
        None if arms is None else as_arms(arms),
        None if unit is None else as_name(unit),
        meta,
        None,
        None if item is None else as_name(item),
    )


def with_fallbacks(
    contexts: Iterable[ContextLike],
    fallback: FallbackArm | None,
    new_id: Callable[[], str] = new_id,
) -> list[tuple[Context, FallbackArm | None]]:
    """The contexts of `decide_many`, each with its own fallback or else the shared one."""
    shared, made = as_fallback(fallback), []
    for given in contexts:
        if isinstance(given, Context):
            context = make_context(
                **{field: getattr(given, field) for field in _FIELDS}, new_id=new_id
            )
            made.append((replace(context, decision=given.decision), shared))
            continue
        if not hasattr(given, "keys"):
            detail = f"a context is a Context or a mapping, not {type(given).__name__}"
            raise RefusedError("malformed", f"decide_many takes a list of contexts, and {detail}")
        fields = dict(given)
        own = as_fallback(fields.pop("fallback")) if "fallback" in fields else shared
        if "experiment" not in fields or not fields.keys() <= _FIELDS:
            detail = "a context has an experiment, and may have features, id, arms, unit, meta"
            raise RefusedError("malformed", f"{detail} and item; this one has {list(fields)}")
        made.append((make_context(**fields, new_id=new_id), own))
    return made


def as_fallback(given: Any) -> Any:
    """A fallback as an arm's name, a list of them, or an action."""
    if isinstance(given, Mapping):
        return given
    if is_collection(given):
        return [getattr(arm, "name", arm) for arm in as_arms(given) or ()]
    return as_name(given)


def now_ms() -> int:
    """The time to stamp on an event or a record. It is never a whole second.

    A worker takes a whole second for a time that was rounded down, and could then credit a reward
    to a decision that was made later in that second.
    """
    now = time.time_ns() // 1_000_000
    return now if now % 1000 else now + 1


def unix_ms(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise RefusedError("malformed", f"the time {moment} needs a time zone")
    return round(moment.timestamp() * 1000)


def checked_reward(event: Reward) -> Reward:
    metrics = None if event.metrics is None else _metrics(event.metrics) or None
    if event.reward is None and event.shown is None and metrics is None:
        raise RefusedError("malformed", "give a reward, or shown=True or False, or metrics")
    if not event.experiment or (event.id is None and event.unit is None):
        raise RefusedError("malformed", "a reward needs an experiment, and an id or a unit")
    # Before it is encoded: JSON has no NaN, which would travel as null and read as absent.
    reward = None if event.reward is None else _number("a reward", event.reward)
    when = None if event.time is None else _number("a time", event.time, math.inf)
    if when is not None and when < limits.EARLIEST_TIME:
        detail = f"the time {event.time} is before 1973: give Unix milliseconds, not seconds"
        raise RefusedError("out_of_range", detail)
    reward_id, unit, arm = as_name(event.reward_id), as_name(event.unit), as_name(event.arm)
    event = replace(
        event,
        id=None if event.id is None else _id("an id", event.id),
        experiment=_name("an experiment", event.experiment),
        reward=reward,
        reward_id=reward_id if reward_id in (None, "") else _id("a reward_id", reward_id),
        time=None if when is None else round(when),
        unit=_id("a unit", unit) if event.id is None else unit,
        arm=_name("an arm", arm) if isinstance(arm, str) else arm,
        metrics=metrics,
    )
    try:
        return _read_reward(encode(event))
    except msgspec.ValidationError as error:
        raise RefusedError("malformed", f"not a valid reward: {error}") from None


def encode(event: Context | Reward) -> bytes:
    try:
        value = _encode(event)
    except (TypeError, ValueError, RecursionError) as error:
        raise RefusedError("malformed", f"cannot send {event.id!r}: {error}") from None
    if len(value) > limits.RECORD_BYTES:
        detail = f"cannot send {event.id!r}: over {limits.RECORD_BYTES:,} bytes as JSON"
        raise RefusedError("too_large", detail)
    return value


def _metrics(given: Any) -> dict[str, float]:
    """The metrics that have a value."""
    if not hasattr(given, "items"):
        raise RefusedError("malformed", f"metrics must map names to numbers, not be {given!r:.60}")
    metrics = {
        _text("a metric's name", name): _number(f"the metric {name!r:.80}", value)
        for name, value in given.items()
        if value is not None
    }
    if len(metrics) > limits.METRICS or any(
        len(name) > limits.METRIC_NAME_CHARS for name in metrics
    ):
        most = (
            f"{limits.METRICS} metrics, with names of up to {limits.METRIC_NAME_CHARS} characters"
        )
        raise RefusedError("too_large", f"a reward has at most {most}")
    return metrics


def _text(what: str, value: object) -> str:
    """An object of the application's own, such as a ULID, means its `str`."""
    name = as_name(value)
    kind: Any = type(name)
    if name is None or (kind.__str__, kind.__repr__) == (object.__str__, object.__repr__):
        raise RefusedError("malformed", f"{what} must be text or an integer, not {value!r:.60}")
    return str(name)


def _name(what: str, value: object) -> str:
    """The name of an experiment or an arm."""
    if len(text := _text(what, value)) > limits.NAME_CHARS:
        raise RefusedError("too_large", f"{what} has at most {limits.NAME_CHARS} characters")
    return text


def _id(what: str, value: object) -> str:
    text = _text(what, value)
    size = len(text.encode(errors="replace"))
    if not 0 < size <= limits.ID_BYTES:
        detail = f"{what} has 1 to {limits.ID_BYTES} bytes, not {size}"
        raise RefusedError("too_large" if size else "malformed", detail)
    return text


def _number(what: str, value: Any, largest: float = limits.REWARD_SIZE) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise RefusedError("malformed", f"{what} must be a finite number, not {value!r:.60}")
    if abs(number) > largest:
        raise RefusedError("out_of_range", f"{what} must be within ±{largest:g}, not {number:g}")
    return number
