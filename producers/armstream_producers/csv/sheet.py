"""A table's columns as text, numbers or times. Every CSV file that users bring is read here."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from armstream_producers.csv import values
from armstream_producers.csv.layout import Layout, read_layout
from armstream_schemas.errors import ArmstreamError, did_you_mean

_NUMERIC_SHARE = 0.9


def read_sheet(path: Path | str, needs: Sequence[str] = ()) -> "Sheet":
    """Read a CSV file in UTF-8, gzipped if its name ends in .gz. Raises ArmstreamError.

    `needs` are columns that it must have. They also help to find a header below a title.
    """
    try:
        table = Sheet(Path(path), read_layout(Path(path), needs))
    except ArmstreamError as error:
        raise ArmstreamError(f"{path}: {error}") from None
    for name in needs:
        table.column(name)
    return table


class Sheet:
    """Columns are asked for by name, whatever its letter case, spaces, dashes or underscores."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path = path
        self.names = list(layout.columns)
        self.lines = layout.lines  # Where each row is in the file.
        self.notes = [f"{path}: {note}" for note in layout.notes]  # For the caller to show.
        self._columns = layout.columns
        self._separator = layout.separator
        self._read: dict[str, dict[str, dict[str, float]]] = {}

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, problem: str, row: int | None = None) -> ArmstreamError:
        line = "" if row is None else f" line {self.lines[row]}:"
        return ArmstreamError(f"{self.path}:{line} {problem}")

    def note(self, text: str) -> None:
        self.notes.append(f"{self.path}: {text}")

    def listing(self) -> str:
        return f"its columns are {', '.join(map(repr, self.names)):.300}"

    def find(self, *names: str) -> str | None:
        """The file's spelling of the first of these columns that it has."""
        for name in names:
            if name in self._columns:
                return name
            found = [own for own in self.names if values.same_name(own) == values.same_name(name)]
            if len(found) > 1:
                raise self.error(f"both {found[0]!r} and {found[1]!r} could be the column {name!r}")
            if found:
                return found[0]
        return None

    def column(self, name: str) -> str:
        """As `find`, for a column that must be there."""
        if (found := self.find(name)) is None:
            hint = did_you_mean(name, self.names) or f"; {self.listing()}"
            raise self.error(f"no column {name!r}{hint}")
        return found

    def cells(self, name: str) -> list[str]:
        """The cells as typed, less the spaces around them."""
        return self._columns[self.column(name)]

    def categories(self, name: str) -> list[str | None]:
        """Text, with None where it is missing. Spellings of one value become the commonest."""
        usual: dict[str, str] = {}
        meant: dict[str, str | None] = {}
        for cell, _ in Counter(self.cells(name)).most_common():
            key = values.same_text(cell)
            meant[cell] = None if key in values.NO_TEXT else usual.setdefault(key, cell)
        if odd := next((cell for cell, it in meant.items() if it not in (None, cell)), None):
            self.note(f"in {name!r}, read {odd!r:.40} as {meant[odd]!r:.40}, and others like it")
        return [meant[cell] for cell in self.cells(name)]

    def is_numeric(self, name: str) -> bool:
        """Whether a column holds numbers, but for missing values and a few stray cells."""
        read = self._readings(name)
        given = [bool(read[cell]) for cell in self.cells(name) if cell in read]
        strays = sum(not found for found in read.values())
        return any(given) and sum(given) >= _NUMERIC_SHARE * len(given) and 2 * strays < len(read)

    def is_dates(self, name: str) -> bool:
        """Whether a column holds written dates, but for missing values."""
        cells = self._readings(name)
        return bool(cells) and all(map(values.looks_like_date, cells))

    def numbers(
        self, name: str, *, strict: bool = True, whole: bool = False
    ) -> NDArray[np.float64]:
        """Finite numbers, with NaN where one is missing. True and yes are 1.

        Any other text is an error, or with `strict` off, a missing value and a note.
        `whole` says that they are counts, which settles what "1,234" means.
        """
        read, mark = self._readings(name), self._decimal_mark(name, whole)
        for cell, found in read.items():
            if mark not in found or (whole and found[mark] % 1):
                kind = "whole number" if whole else "number"
                error = self._bad_cell(name, cell, f"is not a {kind}")
                if strict:
                    raise error
                self.notes.append(f"{error}; such cells count as missing")
                break
        number = {cell: found.get(mark, np.nan) for cell, found in read.items()}
        return np.array([number.get(cell, np.nan) for cell in self.cells(name)])

    def times(self, name: str) -> NDArray[np.float64]:
        """Unix ms, with NaN where missing, from dates, Unix times or a spreadsheet's days."""
        cells = [cell for cell in dict.fromkeys(self.cells(name)) if not values.is_missing(cell)]
        if cells and values.readings(cells[0]) and np.isnan(_compact_date(cells[0])):
            numbers = self.numbers(name)
            origin, step = values.unit_of_time(float(np.nanmedian(numbers)))
            return ((numbers - origin) * step).round()
        try:
            day_first = values.day_comes_first(cells)
        except ValueError as error:
            problem = "could have its day or its month first; write dates as 2026-12-31"
            raise self._bad_cell(name, str(error), problem) from None
        time = {}
        for cell in cells:
            time[cell] = values.date_ms(cell, day_first)
            if np.isnan(time[cell]):
                raise self._bad_cell(name, cell, "is not a date such as 2026-12-31 09:00+01:00")
        return np.array([time.get(cell, np.nan) for cell in self.cells(name)], dtype=np.float64)

    def _bad_cell(self, name: str, cell: str, problem: str) -> ArmstreamError:
        return self.error(f"{cell[:40]!r} in {name!r} {problem}", self.cells(name).index(cell))

    def _readings(self, name: str) -> dict[str, dict[str, float]]:
        if name not in self._read:
            cells = (it for it in dict.fromkeys(self.cells(name)) if not values.is_missing(it))
            self._read[name] = {cell: values.readings(cell) for cell in cells}
        return self._read[name]

    def _decimal_mark(self, name: str, whole: bool) -> str:
        """Ask the column, then the other columns, then the separator; never guess beyond that."""
        read = self._readings(name)
        marks = _sure_marks(read)
        if len(marks) > 1:
            problem = f"has a decimal comma, but {marks['.']!r} has a point; use one of them"
            raise self._bad_cell(name, marks[","], problem)
        unsure = [cell for cell, found in read.items() if len(set(found.values())) > 1]
        if marks or not unsure:
            return next(iter(marks), ".")
        counts = [mark for mark in ".," if not any(read[cell][mark] % 1 for cell in unsure)]
        if whole and len(counts) == 1:
            return counts[0]
        if len(self._marks) == 1:
            return next(iter(self._marks))
        if self._separator != ";" and not any("," in cell for cell in unsure):
            return "."
        problem = "could have decimals or thousands; save numbers with no thousands separator"
        raise self._bad_cell(name, unsure[0], f"{problem}, and with commas between the columns")

    @cached_property
    def _marks(self) -> set[str]:
        numeric = filter(self.is_numeric, self.names)
        return {mark for name in numeric for mark in _sure_marks(self._readings(name))}


def _sure_marks(read: dict[str, dict[str, float]]) -> dict[str, str]:
    """Each decimal mark that some cell must have, with such a cell."""
    return {mark: cell for cell, found in read.items() if len(found) == 1 for mark in found}


def _compact_date(cell: str) -> float:
    return values.date_ms(cell, False) if len(cell) == 8 and cell[:2] in ("19", "20") else np.nan
