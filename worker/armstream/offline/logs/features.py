"""The features of each row of a log, as the JSON object that a context would have carried."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from armstream.csv.sheet import Sheet
from armstream.csv.values import is_missing, same_name, same_text
from armstream.offline.logs.cells import json_cells, name_cells, optional, same_numbers
from armstream.offline.logs.columns import Columns, Wanted
from armstream.offline.logs.from_json import cell_of, read_object
from armstream_schemas import Feature
from armstream_schemas.errors import did_you_mean
from armstream_schemas.experiment_parts import vector_length

_NULL = Raw(b"null")


def features_in(features: bytes) -> dict[str, Raw]:
    """The features to which a row gives a value."""
    fields = read_object(features or b"{}")
    return {name: value for name, value in fields.items() if value != _NULL}


def features_of(sheet: Sheet, columns: Columns, is_topic: bool) -> list[bytes]:
    """From a column of JSON objects, and from one column a feature, as features.NAME or NAME."""
    objects = [b""] * len(sheet)
    if columns.find(sheet, "features"):
        # Nobody can mend a topic, so a record that the worker accepted must not stop the reading.
        cells = json_cells(sheet, "features", _as_object, "a JSON object", strict=not is_topic)
        objects = [cell or b"" for cell in cells]
    # The topic's other fields are an outcome's own, whatever the features are called.
    found = {} if is_topic else _feature_columns(sheet, "features", columns.features, objects)
    if not found:
        return objects
    return [
        msgspec.json.encode(dict(zip(found, values, strict=True)) | features_in(features))
        for features, *values in zip(objects, *found.values(), strict=True)
    ]


def arm_features_of(sheet: Sheet, columns: Columns, is_topic: bool) -> dict[str, Sequence[Any]]:
    """Those of all offered arms, from JSON objects by arm; or else of the row's own arm.

    The row's own have one column a feature, as arm_features.NAME or NAME.
    """
    if columns.find(sheet, "arm_features"):
        expected = 'a JSON object by arm, such as {"a": {"price": 3}}'
        strict = bool(columns.arm_features) and not is_topic
        if any(cells := json_cells(sheet, "arm_features", _by_arm, expected, strict)):
            return {"arm_features": [cell or b"" for cell in cells]}
    found = {} if is_topic else _feature_columns(sheet, "arm_features", columns.arm_features, [])
    rows = (dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True))
    own = [(msgspec.json.encode(row),) if set(row.values()) != {None} else () for row in rows]
    return {"own_features": own} if found else {}


def _by_arm(text: bytes) -> bytes:
    """A warehouse's map may hold each arm's object as text, and its struct null for other arms."""
    cells = {arm: cell_of(value) for arm, value in _fields(text).items()}
    by_arm = {arm: _fields(cell.encode()) for arm, cell in cells.items() if cell}
    return msgspec.json.encode(by_arm) if by_arm else b""


def _as_object(text: bytes) -> bytes:
    """Written again, so that a NaN becomes a null that the model can read."""
    return msgspec.json.encode(_fields(text))


def _fields(text: bytes) -> dict[str, Raw]:
    """PHP writes an empty object as `[]`."""
    return {} if text == b"[]" else read_object(text)


def _feature_columns(
    sheet: Sheet, part: str, declared: Wanted, objects: list[bytes]
) -> dict[str, Sequence[Any]]:
    prefixed = (column for column in sheet.names if column.lower().startswith(f"{part}."))
    nested = [column.partition(".")[2] for column in prefixed]
    named = set(map(same_name, declared))
    wanted = dict.fromkeys(name for name in nested if same_name(name) not in named) | {**declared}
    inside = {name for row in set(objects) for name in features_in(row)} if wanted else set()
    found = {}
    for name, kind in wanted.items():
        if isinstance(kind, Feature) and kind.cycle:
            continue
        own = sheet.find(f"{part}.{name}") or (None if name in inside else sheet.find(name))
        if own:
            found[name] = _values(sheet, own, kind)
        elif kind is None and name not in inside:
            hint = did_you_mean(name, [*inside, *nested, *sheet.names, *sheet.unread])
            raise sheet.error(f"no row has the feature {name!r}{hint}")
    return found


def _values(sheet: Sheet, name: str, kind: list[str | int] | Feature | None) -> Sequence[Any]:
    is_listed = kind is None and any(cell.startswith("[") for cell in sheet.cells(name))
    if is_listed or (kind and vector_length(kind)):
        # A model reads a vector in a string too, and counts those that it cannot read.
        return [None if is_missing(cell) else cell for cell in sheet.cells(name)]
    if kind is None:
        if sheet.is_numeric(name):
            return optional(sheet.numbers(name, strict=False))
        return sheet.categories(name)
    if isinstance(kind, list):
        return _categories(sheet, name, [str(value) for value in kind])
    if kind.buckets:
        # Hashed as typed, as the worker hashes them.
        return [cell or None for cell in name_cells(sheet, name)]
    return optional(sheet.numbers(name, strict=False))


def _categories(sheet: Sheet, name: str, known: list[str]) -> list[str | None]:
    """The column's categories, spelt as the experiment spells them where it knows them."""
    read = dict(zip(sheet.cells(name), sheet.categories(name), strict=True))
    meant = {same_text(category): category for category in known} | same_numbers(read, known)
    meant |= {category: category for category in known}
    read = {cell: meant.get(cell) or meant.get(same_text(cell), read[cell]) for cell in read}
    return [read[cell] for cell in sheet.cells(name)]
