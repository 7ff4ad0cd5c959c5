"""Draw the race."""

import math
from collections.abc import Sequence

import plotext
from rich.console import ConsoleDimensions, Group
from rich.table import Table
from rich.text import Text

from armstream.cli.commands.demo.standings import Standing
from armstream.cli.terminal import output

TITLE = "Four policies choose among six headlines. Only ucb-tree sees the reader's age."
MEANING = "Regret: expected clicks lost against the best headline for each reader."

_COLOURS = (208, 39, 41, 170)  # of the 256; legible on dark and on light
_LINES_BESIDE_THE_PLOT = 11
_SMALLEST_PLOT, _LARGEST_PLOT = (40, 7), (120, 28)


def screen(standings: Sequence[Standing], status: str, size: ConsoleDimensions) -> Group:
    width = min(size.width, _LARGEST_PLOT[0])
    height = min(size.height - _LINES_BESIDE_THE_PLOT, _LARGEST_PLOT[1])
    fits = width >= _SMALLEST_PLOT[0] and height >= _SMALLEST_PLOT[1]
    return Group(
        _line(TITLE, "bold"),
        _line(MEANING, "dim"),
        _plot(standings, width, height) if fits else Text(),
        results_table(standings),
        Text(),
        _line(status, "dim"),
    )


def results_table(standings: Sequence[Standing]) -> Table:
    rows = [
        (
            Text(it.policy, style=f"bold color({colour})"),
            f"{it.outcomes:,}",
            f"{it.click_rate:.1%}",
            f"{it.regret:,.0f}",
            _favourites(it),
        )
        for it, colour in zip(standings, _COLOURS, strict=True)
    ]
    return output.table(["policy", "outcomes", "click rate", "regret", "shown most"], rows)


def _favourites(standing: Standing) -> str:
    total = sum(standing.pulls.values())
    most = sorted(standing.pulls.items(), key=lambda item: -item[1])[:2]
    return ", ".join(f"{arm} {pulls / total:.0%}" for arm, pulls in most if pulls)


def _line(text: str, style: str) -> Text:
    return Text(text, style=style, no_wrap=True, overflow="ellipsis")


def _plot(standings: Sequence[Standing], width: int, height: int) -> Text:
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(width, height)
    figure.theme("colorless")
    for standing, colour in zip(standings, _COLOURS, strict=True):
        marker = plotext.marker("braille", plotext.pixel(colour))
        figure.draw(figure.signal(*zip(*standing.curve, strict=True), marker=marker).lines())
    rounds, regret = max(it.outcomes for it in standings), max(it.regret for it in standings)
    for axis, ticks in (("x", _ticks(max(rounds, 100))), ("y", _ticks(max(regret, 20)))):
        figure.ruler(axis).lim(0, ticks[-1])
        figure.ruler(axis).ticks(ticks, [f"{tick:>5,}" for tick in ticks])
    figure.label("cumulative regret, by rounds learned", "x")
    return Text.from_ansi(figure.build().string().rstrip("\n"), no_wrap=True, overflow="crop")


def _ticks(top: float) -> list[int]:
    """At most seven round numbers, from 0 to `top` or just beyond."""
    power = 10 ** math.floor(math.log10(top / 6))
    step = next(power * it for it in (1, 2, 5, 10) if power * it * 6 >= top)
    return [step * index for index in range(math.ceil(top / step) + 1)]
