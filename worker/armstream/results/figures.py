"""Estimates and times as the commands and the console write them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from armstream_schemas.experiment import Action

_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000))


def figure(value: float | None) -> str:
    """Three significant digits, or a whole number.

    >>> figure(0.04567), figure(1525.3), figure(None)
    ('0.0457', '1,525', '-')
    """
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 6) + 0:.3g}"


def with_interval(value: float, lower: float | None, upper: float | None) -> str:
    if lower is None:
        return figure(value)
    return f"{figure(value)} ({figure(lower)} to {figure(upper)})"


def duration(ms: float) -> str:
    """In the largest unit that fits.

    >>> duration(90_000), duration(250)
    ('1.5m', '250ms')
    """
    unit, size = next((it for it in _UNITS if ms >= it[1]), ("ms", 1))
    return f"{figure(ms / size)}{unit}"


def moment(time: int) -> str:
    """A time in Unix ms, to the minute.

    >>> moment(1_800_000_000_000)
    '15 Jan 2027, 08:00 UTC'
    """
    return datetime.fromtimestamp(time / 1000, UTC).strftime("%d %b %Y, %H:%M UTC")


def some_of(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and a count of the others.

    >>> some_of("abcdefg")
    'a, b, c, d, e and 2 more'
    """
    more = len(names[most:])
    return ", ".join(names[:most]) + (f" and {more:,} more" if more else "")


def winner_name(winner: str | dict[str, float]) -> str:
    """An arm, or an action in full: rounded, it would be one that is not served.

    >>> winner_name("long"), winner_name({"price": 149.95})
    ('long', 'price 149.95')
    """
    if isinstance(winner, str):
        return winner
    return ", ".join(f"{name} {value:,.10g}" for name, value in winner.items())


def action_to_show(values: Iterable[float], actions: Mapping[str, Action]) -> dict[str, float]:
    """A model's best action: on a step, or else to about a thousandth of its range."""
    return {
        name: value if it.step else round(value, 3 - round(math.log10(it.max - it.min)))
        for value, (name, it) in zip(values, actions.items(), strict=True)
    }


def chance_in_words(chance: float) -> str:
    """Rounded down, so that it is never surer than the data.

    >>> chance_in_words(0.9499), chance_in_words(0.29), chance_in_words(1.0)
    ('94%', '29%', 'over 99%')
    """
    return "over 99%" if chance > 0.99 else f"{int(round(100 * chance, 6))}%"


def odds(chance: float | None) -> str:
    """The same, for a table.

    >>> odds(0.004), odds(0.986), odds(1.0), odds(None)
    ('<1%', '98%', '>99%', '-')
    """
    if chance is None:
        return "-"
    return "<1%" if chance < 0.01 else chance_in_words(chance).replace("over ", ">")


def percent(share: float) -> str:
    """With a decimal only where it matters, so that nothing rounds to none or to all.

    >>> percent(0.4567), percent(0.0456), percent(0.9991), percent(0.0002), percent(1)
    ('46%', '4.6%', '99.9%', '0.02%', '100%')
    """
    if 0.99 < share < 1:
        return f"{min(share, 0.999):.1%}"
    if abs(share) >= 0.0995:
        return f"{share:,.0%}"
    return f"{round(100 * share, 3) + 0:.2g}%"
