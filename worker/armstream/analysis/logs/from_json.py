"""A JSON object as a logged outcome."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from armstream.analysis.logs.outcome import Columns, LoggedOutcome
from armstream_producers.csv.values import unit_of_time
from armstream_schemas.times import instant_ms

_LEAST_SECONDS = 1e8


def parser_of(columns: Columns) -> Callable[[bytes], LoggedOutcome]:
    """Fields have an outcome's names unless `columns` renames them. Raises ValueError."""
    names = {kind: getattr(columns, kind) or kind for kind in Columns.NAMED}
    fields: list[Any] = [
        ("reward", float | bool | None),
        ("arm", str | int | None, None),
        ("action", dict[str, float] | None, None),
        ("probability", float | None, None),
        ("time", float | str | None, None),
        ("propensity", float | None, None),
        ("propensity_score", float | None, None),
        ("timestamp", float | str | None, None),
        ("features", Raw, Raw()),
        ("arms", list[str | int] | None, None),
        ("experiment", str | None, None),
        ("epoch", int | None, None),
        ("reason", Any, None),
        ("status", Any, None),
    ]
    taken = [names.get(name, name) for name, *_ in fields]
    if len(set(taken)) < len(taken):
        # A renamed field wins over the one that usually has its name.
        names |= {name: f" {name}" for name, *_ in fields if name not in names and name in taken}
    kind: Any = msgspec.defstruct("Logged", fields, rename=names)
    decode = msgspec.json.Decoder(kind, strict=False).decode
    flat = msgspec.json.Decoder(dict[str, Raw]).decode

    def parse(record: bytes) -> LoggedOutcome:
        given = decode(record)
        if given.arm is None and given.action is None and not columns.actions:
            raise ValueError(f"no field {names['arm']!r}; name the arm's with --arm-column")
        features, action = bytes(given.features), given.action
        if not features.startswith(b"{"):
            own = flat(record) if columns.features else {}
            found = {name: own[name] for name in columns.features if name in own}
            features = msgspec.json.encode(found) if found else b""
        if action is None and columns.actions:
            found = {name: raw for name, raw in flat(record).items() if name in columns.actions}
            action = {name: msgspec.json.decode(raw, type=float) for name, raw in found.items()}
        probability, time = given.probability, given.time
        if probability is None and not columns.probability:
            probability = given.propensity_score if given.propensity is None else given.propensity
        return LoggedOutcome(
            arm="" if given.arm is None else str(given.arm),
            action=action,
            reward=None if given.reward is None else float(given.reward),
            probability=probability if columns.read_probabilities else None,
            time=_time(given.timestamp if time is None and not columns.time else time),
            features=features,
            arms=None if given.arms is None else tuple(map(str, given.arms)),
            experiment=given.experiment,
            epoch=given.epoch,
            reason=given.reason,
            status=given.status,
        )

    return parse


def _time(given: float | str | None) -> float | None:
    if isinstance(given, str):
        return _time(float(given)) if given.isdecimal() else instant_ms(given)
    if given is None:
        return None
    # Seconds, as many loggers write, or a finer unit. Small numbers only give the order.
    return given if given < _LEAST_SECONDS else round(given * unit_of_time(given)[1], 0)
