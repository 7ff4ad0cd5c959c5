"""Columns of cells as text, numbers or times. Every CSV file and every log is read here."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import compress, filterfalse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from armstream.csv import values
from armstream.csv.layout import Layout, read_layout
from armstream_schemas.errors import ArmstreamError, did_you_mean

_NUMERIC_SHARE = 0.9


def read_sheet(path: Path | str, needs: Sequence[str] = ()) -> "Sheet":
    """Read a CSV file in UTF-8, gzipped if its name ends in .gz. Raises ArmstreamError.

    `needs` are columns that it must have. They also help to find a header below a title.
    """
    try:
        sheet = Sheet(str(path), read_layout(Path(path), needs))
    except ArmstreamError as error:
        raise ArmstreamError(f"{path}: {error}") from None
    for name in needs:
        sheet.column(name)
    return sheet


class Sheet:
    """Columns are asked for by name, whatever its letter case, spaces, dashes or underscores."""

    def __init__(self, source: str, layout: Layout) -> None:
        self.source = source
        self.names = list(layout.columns)
        self.unread = layout.unread
        self.notes = [f"{source}: {note}" for note in layout.notes]  # For the caller to show.
        self.is_json = layout.separator is None
        self._layout = layout
        self._read: dict[str, dict[str, dict[str, float]]] = {}

    def __len__(self) -> int:
        return len(self._layout.places)

    def only(self, rows: Sequence[bool]) -> "Sheet":
        """A sheet of the rows that are marked."""
        old = self._layout
        columns = {name: list(compress(cells, rows)) for name, cells in old.columns.items()}
        places = list(compress(old.places, rows))
        return Sheet(self.source, replace(old, columns=columns, places=places))

    def error(self, problem: str, row: int | None = None) -> ArmstreamError:
        if row is not None:
            problem = f"{in_words(self._layout.places[row])}: {problem}"
        return ArmstreamError(f"{self.source}: {problem}")

    def bad_cell(self, name: str, cell: str, problem: str) -> ArmstreamError:
        return self.error(f"{cell[:40]!r} in {name!r} {problem}", self.cells(name).index(cell))

    def note(self, text: str) -> None:
        self.notes.append(f"{self.source}: {text}")

    def listing(self) -> str:
        return f"its columns are {', '.join(map(repr, self.names + self.unread)):.300}"

    def find(self, *names: str) -> str | None:
        """The file's spelling of the first of these columns that it has."""
        for name in names:
            if name in self._layout.columns:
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
            hint = did_you_mean(name, self.names + self.unread) or f"; {self.listing()}"
            raise self.error(f"no column {name!r}{hint}")
        return found

    def cells(self, name: str) -> list[str]:
        """The cells as typed, less the spaces around them."""
        return self._layout.columns[self.column(name)]

    def categories(self, name: str) -> list[str | None]:
        """Text, with None where it is missing. In CSV, a value gets its commonest spelling."""
        if self.is_json:
            return [cell or None for cell in self.cells(name)]
        usual: dict[str, str] = {}
        meant: dict[str, str | None] = {}
        for cell, _ in Counter(self.cells(name)).most_common():
            key = values.same_text(cell)
            meant[cell] = None if key in values.NO_TEXT else usual.setdefault(key, cell)
        if odd := next((cell for cell in meant if meant[cell] not in (None, cell)), None):
            self.note(f"in {name!r}, read {odd!r:.40} as {meant[odd]!r:.40}, and others like it")
        if "NA" in meant:
            self.note(f"in {name!r}, 'NA' is a value; leave the cell empty where one is missing")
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
        numbers, cells = self._numbers(name, whole), self.cells(name)
        doubtful = np.flatnonzero(np.isnan(numbers) | (whole & (numbers % 1 > 0)))
        for cell in dict.fromkeys(cells[row] for row in doubtful):
            if not values.is_missing(cell):
                is_infinite = cell.lstrip("+-").lower() in ("inf", "infinity")
                kind = "finite " if is_infinite else "whole " * whole
                error = self.bad_cell(name, cell, f"is not a {kind}number")
                if strict:
                    raise error
                self.notes.append(f"{error}; such cells count as missing")
                break
        return numbers

    def times(self, name: str) -> NDArray[np.float64]:
        """Unix ms, with NaN where missing, from dates, Unix times or a spreadsheet's days."""
        cells, times = self.cells(name), values.numbers_ms(self._numbers(name))
        if all(values.is_compact_date(cell) or values.is_missing(cell) for cell in cells):
            times[:] = np.nan
        written = np.flatnonzero(np.isnan(times))
        dates = dict.fromkeys(cells[row] for row in written if not values.is_missing(cells[row]))
        try:
            day_first = values.day_comes_first(dates)
        except ValueError as error:
            problem = "could have its day or its month first; write dates as 2026-12-31"
            raise self.bad_cell(name, str(error), problem) from None
        time = {cell: values.date_ms(cell, day_first) for cell in dates}
        if bad := next((cell for cell in dates if np.isnan(time[cell])), None):
            raise self.bad_cell(name, bad, "is not a date such as 2026-12-31 09:00+01:00")
        times[written] = [time.get(cells[row], np.nan) for row in written]
        return times

    def _numbers(self, name: str, whole: bool = False) -> NDArray[np.float64]:
        """NaN for every cell that is no finite number."""
        if self.is_json:
            # Most such columns hold plain numbers alone, which need no look at their spelling.
            with suppress(ValueError):
                plain = np.array([float(cell or "nan") for cell in self.cells(name)])
                return np.where(np.isfinite(plain), plain, np.nan)
        mark = self._decimal_mark(name, whole)
        number = {cell: found.get(mark, np.nan) for cell, found in self._readings(name).items()}
        return np.array([number.get(cell, np.nan) for cell in self.cells(name)])

    def _readings(self, name: str) -> dict[str, dict[str, float]]:
        if name not in self._read:
            cells = filterfalse(values.is_missing, dict.fromkeys(self.cells(name)))
            self._read[name] = {cell: values.readings(cell) for cell in cells}
        return self._read[name]

    def _decimal_mark(self, name: str, whole: bool) -> str:
        """Ask the column, then the other columns, then the separator; never guess beyond that."""
        read = self._readings(name)
        marks = _sure_marks(read)
        if len(marks) > 1:
            problem = f"has a decimal comma, but {marks['.']!r} has a point; use one of them"
            raise self.bad_cell(name, marks[","], problem)
        unsure = [cell for cell, found in read.items() if len(set(found.values())) > 1]
        if marks or not unsure:
            return next(iter(marks), ".")
        counts = [mark for mark in ".," if not any(read[cell][mark] % 1 for cell in unsure)]
        if whole and len(counts) == 1:
            return counts[0]
        if len(self._marks) == 1:
            return next(iter(self._marks))
        if self._layout.separator != ";" and not any("," in cell for cell in unsure):
            return "."
        problem = "could have decimals or thousands; save numbers with no thousands separator"
        raise self.bad_cell(name, unsure[0], f"{problem}, and with commas between the columns")

    @cached_property
    def _marks(self) -> set[str]:
        numeric = filter(self.is_numeric, self.names)
        return {mark for name in numeric for mark in _sure_marks(self._readings(name))}


def _sure_marks(read: dict[str, dict[str, float]]) -> dict[str, str]:
    """Each decimal mark that some cell must have, with such a cell."""
    return {mark: cell for cell, found in read.items() if len(found) == 1 for mark in found}


def in_words(place: int | str) -> str:
    return f"line {place}" if isinstance(place, int) else place
