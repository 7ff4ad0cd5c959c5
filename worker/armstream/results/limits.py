"""Each limit's spend, and what to say of it."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from armstream.results.figures import figure
from armstream_schemas import Experiment
from armstream_schemas.spend import Spend, period_start


class LimitStatus(Struct):
    """`spent` is the total of the period that ends at `until`, or else the mean for a decision.

    `expected` is its part for open decisions. With `is_reached`, the baseline serves until then.
    """

    metric: str
    at_most: float
    per: str | None
    until: int | None
    spent: float = 0.0
    expected: float = 0.0
    is_reached: bool = False
    is_too_low: bool = False

    @property
    def amount_words(self) -> str:
        span = f"per {self.per}" if self.per else "for each decision"
        return f"{figure(self.spent)} of at most {self.at_most:,.12g} {span}"

    @property
    def detail_words(self) -> str:
        words = f"{figure(self.expected)} of that is expected of open decisions."
        if self.until is None:
            return words
        end = f"{datetime.fromtimestamp(self.until / 1000, UTC):%Y-%m-%d %H:%M} UTC"
        what = (
            "It is reached, so the baseline serves until" if self.is_reached else "The period ends"
        )
        return f"{words} {what} {end}."


def limits_of(experiment: Experiment, spends: Iterable[Spend], now: int) -> list[LimitStatus]:
    """A snapshot from an earlier period says nothing of this one's total."""
    by_metric, found = {spend.metric: spend for spend in spends}, []
    for name, metric in experiment.limited.items():
        period = metric.period_ms
        until = period_start(now, period) + period if period else None
        status = LimitStatus(name, metric.at_most or 0.0, metric.per, until)
        if (spend := by_metric.get(name)) and spend.until == until:
            status.spent, status.expected = spend.spent, spend.expected
            status.is_reached, status.is_too_low = spend.reached >= status.at_most, spend.is_too_low
        found.append(status)
    return found
