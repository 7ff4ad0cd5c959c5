"""Rankings in a log: whole ones in a cell, or a row for each position."""

import re

import msgspec
import numpy as np

from armstream.csv.sheet import Sheet
from armstream.offline.logs.cells import json_cells, optional
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.from_json import cell_of, reader_of
from armstream.offline.logs.outcome import Placed
from armstream_schemas import limits

# Also as Python prints one, which is then refused. Passed over, its reward would go to one arm.
_LIKE_A_RANKING = re.compile(r"""\[\s*\{.*["']arm["']""", re.IGNORECASE | re.DOTALL)
_EXPECTED = 'a JSON list such as [{"arm": "a", "probability": 0.5, "reward": 1}]'
_read_objects = reader_of(list[dict[str, msgspec.Raw]])


def rankings_of(sheet: Sheet, columns: Columns) -> list[tuple[Placed, ...] | None] | None:
    """None if the log has none. A column `ranking` may hold something else, such as a score."""
    name = columns.find(sheet, "ranking")
    if not (name and any(map(_LIKE_A_RANKING.match, sheet.cells(name)))):
        return None
    unread = () if columns.read_probabilities else ("probability",)

    def read(text: bytes) -> tuple[Placed, ...]:
        placed = [_placed(it, unread) for it in _read_objects(text)]
        if len(placed) > limits.POSITIONS:
            raise msgspec.ValidationError(f"it has over {limits.POSITIONS} positions")
        return tuple(placed)

    return json_cells(sheet, name, read, _EXPECTED)


def _placed(fields: dict[str, msgspec.Raw], unread: tuple[str, ...]) -> Placed:
    cells = {name.lower(): cell_of(value) or None for name, value in fields.items()}
    # A warehouse writes null for a field that the outcome left out.
    given = {name: it for name, it in cells.items() if it or name == "reward"}
    for name in unread:
        given.pop(name, None)
    if (reward := given.get("reward")) in ("true", "false"):
        given["reward"] = "1" if reward == "true" else "0"
    return msgspec.convert(given, Placed, strict=False)


def positions_of(sheet: Sheet, name: str) -> list[int | None]:
    """From 0. The log's own count from 1, unless one of them is 0."""
    numbers = sheet.numbers(name, whole=True)
    if (numbers == 0).any():
        sheet.note(f"in {name!r}, 0 is the first position")
    else:
        numbers -= 1
    for row in np.flatnonzero((numbers < 0) | (numbers >= limits.POSITIONS))[:1]:
        problem = f"is not one of the first {limits.POSITIONS} positions"
        raise sheet.bad_cell(name, sheet.cells(name)[row], problem)
    return [None if it is None else int(it) for it in optional(numbers)]
