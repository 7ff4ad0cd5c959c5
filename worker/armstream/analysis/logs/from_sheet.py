"""A CSV file's rows as logged outcomes."""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec

from armstream.analysis.logs.outcome import Columns, LoggedOutcome
from armstream_producers.csv.sheet import Sheet, read_sheet
from armstream_producers.csv.values import is_missing, same_text
from armstream_schemas import Feature


def rows_of_table(path: Path, columns: Columns) -> tuple[list[LoggedOutcome], list[str]]:
    """The rows, and what the user should be told about how they were read."""
    arm, reward = columns.arm or "arm", columns.reward or "reward"
    table = read_sheet(path, needs=[reward] if columns.actions else [arm, reward])
    probability = columns.probability or table.find("probability", "propensity", "propensity_score")
    time = columns.time or table.find("time", "timestamp")
    arms: Sequence[str | None] = [""] * len(table)
    if not columns.actions:
        arms = _spelt_as(table, arm, columns.arms)
    if None in arms:
        raise table.error(f"has no {arm!r}", arms.index(None))

    parts: dict[str, Iterable[Any]] = {
        "arm": arms,
        "reward": _given(table.numbers(reward)),
        "features": _features(table, columns),
    }
    if probability and columns.read_probabilities:
        parts["probability"] = _given(table.numbers(probability))
    if time:
        parts["time"] = _given(table.times(time))
    if columns.actions:
        parts["action"] = _actions(table, columns.actions)
    parts |= _outcome_fields(table, {name for name in arms if name})

    rows: list[LoggedOutcome] = []
    for values in zip(*parts.values(), strict=False):
        try:
            rows.append(LoggedOutcome(**dict(zip(parts, values, strict=True))))
        except ValueError as error:
            raise table.error(str(error), len(rows)) from None
    return rows, table.notes


def _outcome_fields(table: Sheet, arms: set[str]) -> dict[str, Iterable[Any]]:
    """The further columns that an export of the outcomes topic has."""
    parts: dict[str, Iterable[Any]] = {}
    for name in filter(table.find, ("reason", "status")):
        parts[name] = [cell.casefold() or None for cell in table.cells(name)]
    if table.find("experiment"):
        parts["experiment"] = table.categories("experiment")
    if table.find("epoch"):
        epochs = _given(table.numbers("epoch", whole=True))
        parts["epoch"] = [None if epoch is None else int(epoch) for epoch in epochs]
    if table.find("arms"):
        usual = {same_text(arm): arm for arm in arms}
        parts["arms"] = [
            None
            if listed is None
            else tuple(
                it if it in arms else usual.get(same_text(it), it) for it in map(str, listed)
            )
            for listed in _json_cells(table, "arms", list[str | int], 'a list such as ["a", "b"]')
        ]
    return parts


def _features(table: Sheet, columns: Columns) -> Iterable[bytes]:
    """From a column of JSON objects, or from one column a feature, as NAME or features.NAME."""
    if table.find("features"):
        objects = _json_cells(table, "features", dict[str, msgspec.Raw], "a JSON object")
        return [msgspec.json.encode(features or {}) for features in objects]
    found: dict[str, Sequence[Any]] = {}
    nested = [it.partition(".")[2] for it in table.names if it.lower().startswith("features.")]
    for name, kind in (columns.features or dict.fromkeys(nested)).items():
        if isinstance(kind, Feature) and kind.cycle:
            continue
        own = table.find(f"features.{name}", name) or (None if kind else table.column(name))
        if own is None:
            table.note(f"has no column for the feature {name!r}, which counts as missing")
        elif table.is_numeric(own) if kind is None else getattr(kind, "min", None) is not None:
            found[name] = _given(table.numbers(own, strict=False))
        elif isinstance(kind, Feature):
            # Hashed as typed, as the worker hashes them.
            found[name] = [cell or None for cell in table.cells(own)]
        else:
            found[name] = _spelt_as(table, own, [str(value) for value in kind or ()])
    if not found:
        return repeat(b"")
    rows = zip(*found.values(), strict=True)
    return [msgspec.json.encode(dict(zip(found, row, strict=True))) for row in rows]


def _actions(table: Sheet, names: Sequence[str]) -> list[Any]:
    if table.find("action") and "action" not in names:
        return _json_cells(table, "action", dict[str, float], "a JSON object of numbers")
    values = [_given(table.numbers(table.find(f"action.{name}") or name)) for name in names]
    return [
        {name: value for name, value in zip(names, row, strict=True) if value is not None}
        for row in zip(*values, strict=True)
    ]


def _spelt_as(table: Sheet, column: str, known: Sequence[str]) -> list[str | None]:
    """The column's categories, spelt as the experiment spells them where it knows them."""
    meant = {same_text(name): name for name in known} | {name: name for name in known}
    read = dict(zip(table.cells(column), table.categories(column), strict=True))
    read = {cell: meant.get(cell) or meant.get(same_text(cell), it) for cell, it in read.items()}
    return [read[cell] for cell in table.cells(column)]


def _json_cells(table: Sheet, column: str, kind: Any, expected: str) -> list[Any]:
    decode = msgspec.json.Decoder(kind).decode
    values: list[Any] = []
    for cell in table.cells(column):
        try:
            values.append(None if is_missing(cell) else decode(cell))
        except (ValueError, RecursionError):
            raise table.error(
                f"{cell[:40]!r} in {column!r} is not {expected}", len(values)
            ) from None
    return values


def _given(numbers: Any) -> list[float | None]:
    return [None if math.isnan(number) else number for number in numbers.tolist()]
