"""The points, ticks and tips of the console's charts, which the template draws as SVG.

Places are percentages from the left or the top, so a chart stretches to any width.
"""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from armstream.results.curves import Curves
from armstream.results.figures import figure, percent

_TIME_FORMATS = ((600_000, "%H:%M:%S"), (86_400_000, "%H:%M"), (432_000_000, "%a %H:%M"))

# A CSS class, and the times and values of a line or of an area's outline.
_Shape = tuple[str, Sequence[float], Sequence[float]]


class Mark(NamedTuple):
    """A line across a chart: its place, its CSS class, and the words that a pointer gets."""

    x: float
    tone: str
    words: str


class Chart(NamedTuple):
    """Each shape is a CSS class and its points. Each tick is a place and its label."""

    shapes: list[tuple[str, list[tuple[float, float]]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    # Strips that tell their values to a pointer: the left edge, the width and the words.
    tips: list[tuple[float, float, str]]
    # The times of its left and right edges.
    period: tuple[int, int]
    marks: Sequence[Mark] = ()


def regret_chart(curves: Curves) -> Chart | None:
    lines = {"estimate": curves.regret, "truth": curves.pseudo_regret}
    drawn = {kind: values for kind, values in lines.items() if values}
    if not drawn:
        return None
    times = curves.times
    shapes: list[_Shape] = [(f"line {kind}", times, values) for kind, values in drawn.items()]
    if curves.regret_lower and curves.regret_upper:
        shapes.insert(0, _area("band", times, curves.regret_lower, curves.regret_upper))
    words = {"estimate": "estimated", "truth": "true"}
    tips = [
        "\n".join(f"{words[kind]}: {figure(values[at])}" for kind, values in drawn.items())
        for at in range(1, len(times))
    ]
    ticks = _round_ticks(max(max(values) for _, _, values in shapes))
    return _chart(times, shapes, {tick: figure(tick) for tick in ticks}, tips)


def share_chart(curves: Curves, colours: dict[str, str]) -> Chart:
    """Stacked in the order of `colours`. A share is drawn at the middle of its stretch of time."""
    times, shapes = curves.times, []
    middles = [times[0], *((start + end) / 2 for start, end in pairwise(times)), times[-1]]
    below = [0.0] * len(middles)
    for arm, colour in colours.items():
        shares = curves.shares[arm]
        above = [sum(pair) for pair in zip(below, [shares[0], *shares, shares[-1]], strict=True)]
        shapes.append(_area(f"area {colour}", middles, below, above))
        below = above
    tips = [
        "\n".join(f"{arm or 'others'}: {percent(curves.shares[arm][at])}" for arm in colours)
        for at in range(len(times) - 1)
    ]
    return _chart(times, shapes, {tick: percent(tick) for tick in (0, 0.25, 0.5, 0.75, 1)}, tips)


def _round_ticks(highest: float) -> list[float]:
    """At most four equal steps from 0 that reach this value.

    >>> _round_ticks(730), _round_ticks(0)
    ([0, 200, 400, 600, 800], [0.0, 0.25, 0.5, 0.75, 1.0])
    """
    highest = highest if highest > 0 else 1
    power = 10 ** math.floor(math.log10(highest / 4))
    step = next(size * power for size in (1, 2, 2.5, 5, 10, 20) if 4 * size * power >= highest)
    return [count * step for count in range(math.ceil(highest / step) + 1)]


def _area(kind: str, times: Sequence[float], lower: list[float], upper: list[float]) -> _Shape:
    return kind, [*times, *times[::-1]], [*upper, *lower[::-1]]


def _chart(
    times: list[int], shapes: list[_Shape], y_ticks: dict[float, str], tips: list[str]
) -> Chart:
    start, span, top = times[0], times[-1] - times[0], max(y_ticks)
    form = next((form for longest, form in _TIME_FORMATS if span < longest), "%d %b")

    def moment(time: float) -> str:
        return datetime.fromtimestamp(time / 1000, UTC).strftime(form)

    def x(time: float) -> float:
        return round(100 * (time - start) / span, 2)

    def y(value: float) -> float:
        return round(100 * (1 - max(value, 0) / top), 2)

    return Chart(
        [
            (kind, [(x(time), y(value)) for time, value in zip(when, values, strict=True)])
            for kind, when, values in shapes
        ],
        [(100 * part, moment(start + part * span)) for part in (0, 0.5, 1)],
        [(y(tick), label) for tick, label in y_ticks.items()],
        [
            (x(begin), round(x(end) - x(begin), 2), f"{moment(end)} UTC\n{tip}")
            for (begin, end), tip in zip(pairwise(times), tips, strict=True)
        ],
        (start, start + span),
    )
