"""Show how far long work has come: a bar on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from armstream.cli.terminal import output

if TYPE_CHECKING:
    from armstream.connect.kafka_clients import Offsets

_LINE_SECONDS = 10
_RECORDS_A_TICK = 1_000


@contextmanager
def progress_of(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with how much is done, and of how much."""
    console, said_at = Console(stderr=True), time.monotonic()
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(output.plain(title), total=None)

        def show(done: int, total: int) -> None:
            nonlocal said_at
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - said_at >= _LINE_SECONDS:
                said_at = time.monotonic()
                output.note(f"{title}: {done / max(total, 1):.0%}")

        yield show


def with_progress(
    records: Iterator[Any], starts: "Offsets", ends: "Offsets", title: str
) -> Generator[Any, None, None]:
    """Pass on the records between these offsets, which come a partition at a time."""
    sizes = [max(ends[at] - start, 0) for at, start in starts.items()]
    # What to add to a record's offset for its place among them all.
    shifts = {
        at.partition: before - start
        for (at, start), before in zip(starts.items(), accumulate(sizes, initial=0), strict=False)
    }
    with progress_of(title) as show:
        for number, record in enumerate(records):
            if number % _RECORDS_A_TICK == 0:
                show(shifts[record.partition] + record.offset, sum(sizes))
            yield record
