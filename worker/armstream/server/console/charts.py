"""Charts. Matplotlib lays out the shapes and the scale; the page adds the words and colours.

So a chart stretches to any width while its text stays legible, and no user's text reaches
Matplotlib, which would read dollar signs as mathematics.
"""

import io
from datetime import UTC, datetime
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from armstream.results.curves import Curves
from armstream.results.figures import figure, percent

_SVG = "{http://www.w3.org/2000/svg}"
# In inches of 72 points. The template's viewBox is the same size.
_SIZE = 10, 5
_CLASS = "class "
_TIME_FORMATS = ((600_000, "%H:%M:%S"), (86_400_000, "%H:%M"), (432_000_000, "%a %H:%M"))


class Chart(NamedTuple):
    """Shapes are a CSS class and an SVG path. Places are percentages from the left or the top."""

    shapes: list[tuple[str, str]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    # Strips that tell their values to a pointer: the left edge, the width and the words.
    tips: list[tuple[float, float, str]]


def regret_chart(curves: Curves) -> Chart | None:
    lines = {"estimate": curves.regret, "truth": curves.pseudo_regret}
    drawn = {kind: values for kind, values in lines.items() if values}
    if not drawn:
        return None
    top = max(max(values) for values in (*drawn.values(), curves.regret_upper or [0]))
    ticks = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top or 1)
    axes, times = _axes(curves, ticks[-1]), curves.times
    if curves.regret_lower and curves.regret_upper:
        _area(axes, times, curves.regret_lower, curves.regret_upper, "band")
    for kind, values in drawn.items():
        axes.plot(times, values, gid=f"{_CLASS}line {kind}")
    words = {"estimate": "estimated", "truth": "true"}
    tips = [
        "\n".join(f"{words[kind]}: {figure(values[at])}" for kind, values in drawn.items())
        for at in range(1, len(times))
    ]
    return _chart(axes, times, [(it / ticks[-1], figure(it)) for it in ticks], tips)


def share_chart(curves: Curves, colours: dict[str, str]) -> Chart:
    """Stacked in the order of `colours`. A share is drawn at the middle of its stretch of time."""
    axes, times = _axes(curves, 1), curves.times
    middles = [times[0], *np.convolve(times, [0.5, 0.5], "valid"), times[-1]]
    below = np.zeros(len(middles))
    for arm, colour in colours.items():
        above = below + np.pad(curves.shares[arm], 1, "edge")
        _area(axes, middles, below.tolist(), above.tolist(), f"area {colour}")
        below = above
    tips = [
        "\n".join(f"{arm or 'others'}: {percent(curves.shares[arm][at])}" for arm in colours)
        for at in range(len(times) - 1)
    ]
    return _chart(axes, times, [(it, percent(it)) for it in (0, 0.25, 0.5, 0.75, 1)], tips)


def _axes(curves: Curves, top: float) -> Axes:
    axes = Figure(figsize=_SIZE, frameon=False).add_axes((0, 0, 1, 1))
    axes.set(xlim=(curves.times[0], curves.times[-1]), ylim=(0, top))
    axes.set_axis_off()
    return axes


def _area(axes: Axes, x: list[int], lower: list[float], upper: list[float], kind: str) -> None:
    axes.fill([*x, *x[::-1]], [*upper, *lower[::-1]], gid=_CLASS + kind)


def _chart(
    axes: Axes, times: list[int], y_ticks: list[tuple[float, str]], tips: list[str]
) -> Chart:
    drawing = io.BytesIO()
    axes.figure.canvas.print_figure(drawing, format="svg")
    shapes = [
        (group.attrib["id"].removeprefix(_CLASS), path.attrib["d"])
        for group in ElementTree.fromstring(drawing.getvalue()).iter(f"{_SVG}g")
        if group.get("id", "").startswith(_CLASS)
        for path in group.iter(f"{_SVG}path")
    ]
    start, span = times[0], times[-1] - times[0]
    form = next((form for longest, form in _TIME_FORMATS if span < longest), "%d %b")

    def moment(time: float) -> str:
        return datetime.fromtimestamp(time / 1000, UTC).strftime(form)

    edges = [round(100 * (time - start) / span, 2) for time in times]
    return Chart(
        shapes,
        [(100 * part, moment(start + part * span)) for part in (0, 0.5, 1)],
        [(100 * (1 - float(part)), label) for part, label in y_ticks],
        [
            (edges[at], round(edges[at + 1] - edges[at], 2), f"{moment(times[at + 1])} UTC\n{tip}")
            for at, tip in enumerate(tips)
        ],
    )
