"""A sheet's cells as the values of logged outcomes, with None where one is missing."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from armstream.csv.sheet import Sheet
from armstream.csv.values import is_missing, readings, same_text

T = TypeVar("T")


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
