"""Estimates and times as `status` and `evaluate` print them."""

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
