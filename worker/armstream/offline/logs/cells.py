"""A sheet's cells as the values of logged outcomes, with None where one is missing."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from armstream.csv.sheet import Sheet
from armstream.csv.values import is_missing, readings, same_text, whole_name

T = TypeVar("T")

_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,\s'’]\d{3})+")


def optional(numbers: NDArray[np.float64]) -> list[float | None]:
    return [None if math.isnan(number) else number for number in numbers.tolist()]


def json_cells(
    sheet: Sheet, name: str, read: Callable[[bytes], T], expected: str, strict: bool = True
) -> list[T | None]:
    """Cells that hold JSON. With `strict` off, one that cannot be read is missing, and noted."""
    values: dict[str, T | None] = dict.fromkeys(sheet.cells(name))
    unreadable = []
    for cell in values:
        try:
            values[cell] = None if is_missing(cell) else read(cell.encode())
        except (ValueError, RecursionError) as cause:
            unreadable.append((cell, cause))
    if unreadable:
        cell, why = unreadable[0]
        error = sheet.bad_cell(name, cell, f"is not {expected} ({why})")
        if strict:
            raise error
        sheet.notes.append(f"{error}; such cells count as missing")
    return [values[cell] for cell in sheet.cells(name)]


def name_cells(sheet: Sheet, name: str, known: Collection[str] = ()) -> list[str]:
    """A column of names. Where CSV has integers that became floats, they are integers again.

    CSV does not tell 1.0 from a version "1.0". So such a cell is a float only if it is not `known`,
    and either its integer is known or the whole column looks like it.
    """
    cells = sheet.cells(name)
    if sheet.is_json:
        return cells
    whole = {}
    for cell in dict.fromkeys(cells):
        try:
            whole[cell] = cell if cell in known else whole_name(cell)
        except ValueError as error:
            raise sheet.error(str(error), cells.index(cell)) from None
    all_floats = all(whole[cell] != cell or is_missing(cell) for cell in whole)
    meant = {
        cell: number
        for cell, number in whole.items()
        if number != cell and (all_floats or number in known)
    }
    if cell := next(iter(meant), ""):
        sheet.note(f"in {name!r}, read {cell!r:.40} as {meant[cell]!r:.40}, and others like it")
    return [meant.get(cell, cell) for cell in cells]


def ungrouped(sheet: Sheet, ids: list[str]) -> list[str]:
    """A column of whole ids, less the thousands separators that a spreadsheet put in them."""
    distinct = () if sheet.is_json else dict.fromkeys(ids)
    meant = {cell: re.sub(r"\D", "", cell) for cell in distinct if _GROUPED.fullmatch(cell)}
    if not meant or not all(id in meant or id.isdigit() or is_missing(id) for id in distinct):
        return ids
    sheet.note(f"read {min(meant)!r:.40} as {meant[min(meant)]!r:.40}, and others like it")
    return [meant.get(id, id) for id in ids]


def same_numbers(cells: Collection[str], known: Sequence[str]) -> dict[str, str]:
    """The known names that cells spell as another form of the same number.

    A JSON writer or a spreadsheet saves 14.90 as 14.9. A name that the cells also have in its own
    spelling is another thing than they are, as version 1.10 is beside 1.1.

    >>> same_numbers({"14.9", "1.1", "1.10"}, ["14.90", "1.10"])
    {'14.9': '14.90'}
    """
    names = {_number(name): name for name in known if name not in cells}
    names.pop(None, None)
    unknown = set(cells) - set(known) if names else ()
    return {cell: names[number] for cell in unknown if (number := _number(cell)) in names}


def _number(text: str) -> float | None:
    return next(iter(readings(text).values()), None) if same_text(text)[-1:].isdigit() else None
