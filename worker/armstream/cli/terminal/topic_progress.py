"""Show how far the reading of a topic has come."""

from collections.abc import Generator, Iterator
from itertools import accumulate
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from armstream.connect.kafka_clients import Offsets

_RECORDS_A_TICK = 1_000


def with_progress(
    found: Iterator[Any], starts: Offsets, ends: Offsets, title: str
) -> Generator[Any, None, None]:
    """Pass on `records` between these offsets, under a bar if standard error is a terminal."""
    console = Console(stderr=True)
    sizes = [max(ends[it] - start, 0) for it, start in starts.items()]
    # What to add to a record's offset for its place among them all.
    shifts = {
        it.partition: before - start
        for (it, start), before in zip(starts.items(), accumulate(sizes, initial=0), strict=False)
    }
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=sum(sizes))
        for number, record in enumerate(found):
            if number % _RECORDS_A_TICK == 0:
                bar.update(task, completed=shifts[record.partition] + record.offset)
            yield record
