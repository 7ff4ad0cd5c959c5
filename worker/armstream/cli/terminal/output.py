"""Write to the terminal. Whatever a user named stays text: no markup and no control codes."""

import io
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control codes, line separators, and the marks that reorder text.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"[-+<>]?[\d,.]*%?")
# One long name must not push every line's other cells off the screen.
_WIDEST_CELL = 40


def plain(value: object) -> str:
    """One line of text, with any control code spelt out."""
    return _UNSAFE.sub(lambda code: code[0].encode("unicode_escape").decode(), str(value))


def say(line: object = "") -> None:
    """A line of the result, on standard output."""
    print(plain(line), flush=True)


def note(line: object) -> None:
    """A line of progress, a warning or an error, on standard error."""
    print(plain(line), file=sys.stderr, flush=True)


def print_json(result: Any) -> None:
    """Print plain values or msgspec Structs. JSON is UTF-8, whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    sys.stdout.buffer.flush()


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Cells are shown as given, and a Text keeps its style. Columns of numbers align right."""
    cells = [[it if isinstance(it, Text) else Text(plain(it)) for it in row] for row in rows]
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        numbers = all(_NUMBER.fullmatch(row[index].plain) for row in cells)
        made.add_column(
            Text(plain(column)), justify="right" if numbers else "left", overflow="fold"
        )
    for row in cells:
        made.add_row(*row)
    return made


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console().print(table(columns, rows))


def print_lines(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table with exactly one line for each row, which is quick for thousands of them."""
    lines = [[plain(it) for it in row] for row in (columns, *rows)]
    widths = [min(max(map(cell_len, cells)), _WIDEST_CELL) for cells in zip(*lines, strict=True)]
    for line in lines:
        cells = (it + " " * (width - cell_len(it)) for it, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())


def console() -> Console:
    """Standard output. Into a pipe or a file, lines are not wrapped."""
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, emoji=False, highlight=False, width=width)


def never_fail_to_encode() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
