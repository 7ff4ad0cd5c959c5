"""Show how far simulations have come: bars on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Sequence
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from armstream.cli.terminal import output
from armstream.offline.simulation.race import Result, Simulation

_LINE_SECONDS = 10


def play_with_progress(simulations: Sequence[Simulation]) -> list[Result]:
    console = Console(stderr=True)
    if not console.is_terminal:
        return [_play_with_lines(simulation) for simulation in simulations]
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True) as bars:
        tasks = [bars.add_task(output.plain(it.name), total=it.total_rounds) for it in simulations]
        return [
            simulation.play(partial(bars.advance, task))
            for simulation, task in zip(simulations, tasks, strict=True)
        ]


def _play_with_lines(simulation: Simulation) -> Result:
    played, said_at = 0, time.monotonic()

    def advance(rounds: int) -> None:
        nonlocal played, said_at
        played += rounds
        if time.monotonic() - said_at >= _LINE_SECONDS:
            said_at = time.monotonic()
            output.note(f"{simulation.name}: {played / simulation.total_rounds:.0%}")

    output.note(f"playing {simulation.name}: {simulation.total_rounds:,} rounds in all")
    return simulation.play(advance)
