"""Rankings in a log: whole ones in a cell, or a row for each position."""

import re

import msgspec
import numpy as np

from armstream.csv.sheet import Sheet
from armstream.csv.values import is_missing
from armstream.offline.logs.cells import json_cells, optional
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.from_json import cell_of, name_of, read_list, read_object
from armstream.offline.logs.metrics import read_numbers
from armstream.offline.logs.outcome import Placed
from armstream_schemas import limits

_EXPECTED = 'a JSON list such as [{"arm": "a", "probability": 0.5, "reward": 1}]'
# A part of a ranking that an export flattened, as in ranking.0.arm or ranking_arm.
_FLATTENED = re.compile(r"ranking([./\[]|_+(\d+_+)?(arm|list))", re.IGNORECASE)
_words = re.compile(r"\w+(?:\.\d+)?").findall


def rankings_of(sheet: Sheet, columns: Columns) -> list[tuple[Placed, ...] | None] | None:
    """None if the log has none. Raises ArmstreamError for rankings in a shape that is not read.

    If those were passed over, the reward of each whole ranking would go to its first arm.
    """
    if not (name := columns.find(sheet, "ranking")):
        for column in filter(_FLATTENED.match, sheet.names + sheet.unread):
            if not columns.uses(column):
                raise sheet.error(f"{column!r} is part of a ranking; make 'ranking' {_EXPECTED}")
        return None
    cells = sheet.cells(name)
    if not any(map(_is_ranking, cells, sheet.cells(columns.arm or "arm"))):
        if not all(cell == "[]" or is_missing(cell) for cell in set(cells)):
            sheet.note(f"left out {name!r}, which is not {_EXPECTED}")
        return None
    unread = () if columns.read_probabilities else ("probability",)
    known = set(columns.arms)

    def read(text: bytes) -> tuple[Placed, ...] | None:
        placed = [_placed(read_object(bytes(place)), unread, known) for place in read_list(text)]
        if len(placed) > limits.POSITIONS:
            raise msgspec.ValidationError(f"it has over {limits.POSITIONS} positions")
        return tuple(placed) or None

    rankings = json_cells(sheet, name, read, _EXPECTED)
    return rankings if any(rankings) else None


def _is_ranking(cell: str, arm: str) -> bool:
    """Whether it has objects, or the row's arm among other words. A score has neither."""
    return "{" in cell or set() < set(_words(arm)) < set(_words(cell))


def _placed(fields: dict[str, msgspec.Raw], unread: tuple[str, ...], known: set[str]) -> Placed:
    cells = {
        name.lower(): (name_of(value, known) if name.lower() == "arm" else cell_of(value)) or None
        for name, value in fields.items()
    }
    # A warehouse writes null for a field that the outcome left out.
    given = {name: cell for name, cell in cells.items() if cell or name == "reward"}
    for name in unread:
        given.pop(name, None)
    if (reward := given.get("reward")) in ("true", "false"):
        given["reward"] = "1" if reward == "true" else "0"
    metrics = read_numbers(text.encode()) if (text := given.get("metrics")) else None
    return msgspec.convert({**given, "metrics": metrics}, Placed, strict=False)


def positions_of(sheet: Sheet, name: str) -> list[int | None]:
    """Each row's position, from 0. A log counts from 1, unless one of its positions is 0."""
    numbers = sheet.numbers(name, whole=True)
    if (numbers == 0).any():
        sheet.note(f"in {name!r}, 0 is the first position")
    else:
        numbers -= 1
    for row in np.flatnonzero((numbers < 0) | (numbers >= limits.POSITIONS))[:1]:
        problem = f"is not one of the first {limits.POSITIONS} positions"
        raise sheet.bad_cell(name, sheet.cells(name)[row], problem)
    return [None if number is None else int(number) for number in optional(numbers)]
