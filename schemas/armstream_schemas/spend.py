"""The periods of a limit on a metric, and how the limit stands, as a snapshot tells it."""

from msgspec import Struct

_MINUTE_MS, _DAY_MS = 60_000, 86_400_000
_FIRST_MONDAY_MS = 4 * _DAY_MS


def is_period(ms: int) -> bool:
    """Whether periods of this length can be counted from midnight."""
    return ms > 0 and not ms % _MINUTE_MS and not (_DAY_MS % ms and ms % _DAY_MS)


def period_start(time: int, period_ms: int) -> int:
    """Periods are counted from a Monday's midnight in UTC, so that a week begins on one."""
    return time - (time - _FIRST_MONDAY_MS) % period_ms


class Spend(Struct, frozen=True):
    """`spent` is the total of the period that ends at `until`, or else the mean for a decision."""

    metric: str
    spent: float
    # The part of `spent` that is for decisions whose window is open.
    expected: float
    # In Unix ms.
    until: int | None
    # The `at_most` that the period's total has reached, or 0.
    reached: float
    # Whether even the cheapest arm would exceed the limit.
    is_too_low: bool
