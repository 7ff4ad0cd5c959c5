"""Find the table in a CSV file: its separator, its header and its rows."""

import csv
import gzip
import io
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from armstream.csv.values import same_name
from armstream_schemas.errors import ArmstreamError

MAX_BYTES = 256 * 1024 * 1024
MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_SAMPLE_CHARS = 1_000_000
_NOT_TEXT = "is not UTF-8 text; save it as 'CSV UTF-8'"

_Line = tuple[int, list[str]]


@dataclass
class Layout:
    """Cells by column, and each row's place: the line on which it starts, or a place in words.

    `separator` is None for JSON, whose text is exact and whose numbers have a decimal point.
    """

    separator: str | None
    columns: dict[str, list[str]] = field(default_factory=dict)
    places: list[int | str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Names of columns whose cells were not kept. An error message can still suggest them.
    unread: list[str] = field(default_factory=list)


def read_layout(path: Path, needs: Sequence[str]) -> Layout:
    text = _read_text(path)
    separator = _separator(text[:_SAMPLE_CHARS])
    layout, rows = Layout(separator), _rows(text, separator)
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        raise ArmstreamError("is empty")
    at = _header_at([cells for _, cells in sample], needs)
    header = sample[at][1]
    if len(header) > MAX_COLUMNS:
        raise ArmstreamError(f"has more than {MAX_COLUMNS:,} columns")
    for name, count in Counter(filter(None, header)).most_common(1):
        if count > 1:
            raise ArmstreamError(f"line {sample[at][0]}: two columns are called {name!r:.40}")

    body = list(islice(_body(chain(sample[at + 1 :], rows), header), MAX_ROWS + 1))
    if len(body) > MAX_ROWS:
        raise ArmstreamError(f"has more than {MAX_ROWS:,} rows")
    if _ends_in_total(body):
        layout.notes.append(f"left out line {body.pop()[0]}, a total")
    if not body:
        raise ArmstreamError("has a header and no rows")
    layout.places = [line for line, _ in body]
    for place, name in enumerate(header):
        column = [cells[place] if place < len(cells) else "" for _, cells in body]
        if name:
            layout.columns[name] = column
        elif any(column):
            layout.notes.append(f"left out column {place + 1}, which has no name")
    return layout


def _read_text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ArmstreamError(f"holds more than {MAX_BYTES // 2**20} MiB")
        if b"\0" in data:
            raise ArmstreamError(_NOT_TEXT)
        return data.decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        raise ArmstreamError(getattr(error, "strerror", None) or str(error)) from None
    except UnicodeDecodeError:
        raise ArmstreamError(_NOT_TEXT) from None


def _rows(text: str, separator: str) -> Iterator[_Line]:
    """The rows that hold anything."""
    # The last line is a marker: a quote that is left open swallows it.
    lines = chain(io.StringIO(text, newline=""), ["\0"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [sys.intern(cell.strip()) for cell in row]
            if row and row[-1].endswith("\0"):
                if row != ["\0"]:
                    raise csv.Error("the file ends inside a cell")
            elif any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ArmstreamError(f"line {line}: {error}; is a quote left open?") from None


def _separator(text: str) -> str:
    """The one that cuts the most rows into the same number of cells."""

    def fit(separator: str) -> tuple[int, int]:
        widths = Counter[int]()
        with suppress(ArmstreamError):
            for _, cells in islice(_rows(text, separator), _SAMPLE_ROWS):
                widths[len(cells)] += 1
        return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))

    return max(_SEPARATORS, key=fit)


def _header_at(rows: list[list[str]], needs: Sequence[str]) -> int:
    """The first row that is about as full as the table's, best of all with the needed names."""
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    wanted = {same_name(name) for name in needs}
    full = [at for at, count in enumerate(filled) if count >= usual]
    # A header may leave the column of row numbers unnamed.
    nearly = [at for at, cells in enumerate(rows) if not cells[0] and filled[at] == usual - 1 > 1]
    candidates = sorted(full + nearly)
    named = (at for at in candidates if wanted <= set(map(same_name, rows[at])))
    return next(named, candidates[0])


def _body(rows: Iterator[_Line], header: list[str]) -> Iterator[_Line]:
    least = max(place for place, name in enumerate(header) if name) + 1
    for line, cells in rows:
        remark = cells[0].startswith("#") and (len(cells) < least or not any(cells[1:]))
        if cells == header or remark or re.fullmatch(r"[-=_]{3,}", "".join(cells)):
            continue
        if len(cells) < least or any(cells[len(header) :]):
            raise ArmstreamError(f"line {line}: {len(cells)} cells, but the header has {least}")
        yield line, cells


def _ends_in_total(body: list[_Line]) -> bool:
    if not body:
        return False
    first = body[-1][1][0]
    total = re.fullmatch(r"(grand )?(totals?|sum):?", first, re.IGNORECASE)
    return bool(total) and sum(cells[0] == first for _, cells in body) == 1
