"""Logged outcomes, from JSON records or a CSV file, for `evaluate` and `warm-start`."""

import codecs
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import msgspec

from armstream.analysis.logs.from_json import parser_of
from armstream.analysis.logs.from_sheet import rows_of_table
from armstream.analysis.logs.outcome import Columns, LoggedOutcome
from armstream_producers.csv.layout import MAX_BYTES, MAX_ROWS
from armstream_schemas import ArmstreamError, limits
from armstream_schemas.errors import did_you_mean

_LONGEST_LINE = 4 * limits.RECORD_BYTES


@dataclass
class Log:
    """One experiment's rows. `left_out` counts, by cause, those that were dropped."""

    source: str
    rows: list[LoggedOutcome]
    notes: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def drop(self, cause: str, unwanted: Callable[[LoggedOutcome], object]) -> None:
        kept = [row for row in self.rows if not unwanted(row)]
        if len(kept) < len(self.rows):
            self.left_out[cause] += len(self.rows) - len(kept)
        self.rows = kept

    def drop_unusable(self, *reasons: str) -> None:
        """Drop rows decided for one of these reasons, and those with no usable reward."""
        self.left_out.update(row.reason for row in self.rows if row.reason in reasons)
        self.rows = [row for row in self.rows if row.reason not in reasons]
        self.drop("not shown", lambda row: row.status == "not_shown")
        self.drop("no reward", lambda row: row.reward is None)

    def error(self, problem: str) -> ArmstreamError:
        left_out = f" (left out: {listing(self.left_out)})" if self.left_out else ""
        return ArmstreamError(f"{self.source}: {problem}{left_out}")


def listing(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in counts.items())


def read_file(path: Path, columns: Columns, experiment: str | None = None) -> Log:
    """Read JSON Lines, a JSON array or CSV, gzipped if the name ends in .gz.

    With no `experiment` named, the file must hold only one.
    """
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
            file.seek(0)
            if re.match(rb"\[\s*\{", start):
                return read_records(str(path), _items(file), columns, experiment)
            if start.startswith(b"{") or path.suffix.lower() in (".jsonl", ".ndjson"):
                return read_records(str(path), _lines(file), columns, experiment)
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise ArmstreamError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    rows, notes = rows_of_table(path, columns)
    return Log(str(path), _of_one_experiment(str(path), rows, experiment), notes)


def read_records(
    source: str, records: Iterable[tuple[str, bytes]], columns: Columns, experiment: str | None
) -> Log:
    """Read JSON objects, each given with its place in the source."""
    parse = parser_of(columns)

    def rows() -> Iterator[LoggedOutcome]:
        for place, record in records:
            try:
                yield parse(record)
            except (ValueError, RecursionError) as error:
                raise ArmstreamError(f"{source}: {place}: {error}") from None

    log = Log(source, _of_one_experiment(source, rows(), experiment))
    for kind in ("probability", "time"):
        name = getattr(columns, kind)
        if name and all(getattr(row, kind) is None for row in log.rows):
            raise log.error(f"no row has the field {name!r}")
    return log


def _lines(file: IO[bytes] | gzip.GzipFile) -> Iterator[tuple[str, bytes]]:
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), start=1):
        if record := line.removeprefix(codecs.BOM_UTF8).strip():
            if len(line) == _LONGEST_LINE:
                raise ValueError(f"line {number}: longer than {_LONGEST_LINE:,} bytes")
            yield f"line {number}", record


def _items(file: IO[bytes] | gzip.GzipFile) -> Iterator[tuple[str, bytes]]:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"is a JSON array of over {MAX_BYTES >> 20} MiB; write one object a line")
    items = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=list[msgspec.Raw])
    return ((f"item {number}", bytes(item)) for number, item in enumerate(items, start=1))


def _of_one_experiment(
    source: str, rows: Iterable[LoggedOutcome], wanted: str | None
) -> list[LoggedOutcome]:
    kept: list[LoggedOutcome] = []
    seen: set[str] = set()
    for row in rows:
        if row.experiment is not None:
            seen.add(row.experiment)
        if wanted is None and len(seen) > 1:
            names = ", ".join(map(repr, sorted(seen)))
            raise ArmstreamError(
                f"{source}: holds several experiments, such as {names}; pick one with --experiment"
            )
        if wanted is None or row.experiment in (wanted, None):
            kept.append(row)
            if len(kept) > MAX_ROWS:
                raise ArmstreamError(f"{source}: has more than {MAX_ROWS:,} rows; use a part of it")
    if not kept:
        of = f" of the experiment {wanted!r}{did_you_mean(wanted, seen)}" if wanted else ""
        raise ArmstreamError(f"{source}: has no outcomes{of}")
    return kept
