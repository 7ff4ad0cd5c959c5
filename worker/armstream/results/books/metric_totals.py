"""What a ledger adds up of each metric for each arm."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from armstream.formats.updates import Closed


class MetricTotals(Struct, array_like=True, gc=False):
    """One metric for one arm. `sent` is the sum that a reader of the outcomes would get.

    The other sums leave out outcomes that were not shown, or whose id was served two arms.
    """

    sent: float = 0.0
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    def add(self, sent: float, count: float, total: float, squares: float) -> None:
        self.sent += sent
        self.count += int(count)
        self.total += total
        self.squares += squares


# By metric, and then by arm.
MetricBook = dict[str, dict[str, MetricTotals]]


def add_metrics(
    book: MetricBook, closed: Closed, arms: Sequence[str], declared: Iterable[str]
) -> None:
    """Add outcomes, each for its name in `arms`, and forget the metrics that were removed."""
    for removed in book.keys() - declared:
        del book[removed]
    if not closed.metrics:
        return
    numbers = {arm: number for number, arm in enumerate(dict.fromkeys(arms))}
    groups = np.fromiter(map(numbers.__getitem__, arms), np.intp, len(arms))
    for name in filter(closed.metrics.__contains__, declared):
        sent, counts = np.nan_to_num(closed.metric(name)), ~np.isnan(closed.shown_metric(name))
        counts[closed.mixed] = False
        columns = sent, counts, sent * counts, sent**2 * counts
        sums = [np.bincount(groups, column).tolist() for column in columns]
        by_arm = book.setdefault(name, {})
        for arm, *added in zip(numbers, *sums, strict=True):
            by_arm.setdefault(arm, MetricTotals()).add(*added)


def forget_arm(book: MetricBook, arm: str, heir: str | None) -> None:
    """Remove an arm. Its sums go to the `heir`, if there is one."""
    for by_arm in book.values():
        if (forgotten := by_arm.pop(arm, None)) and heir is not None:
            by_arm.setdefault(heir, MetricTotals()).add(*astuple(forgotten))


def summed_metric(parts: Iterable[MetricTotals]) -> MetricTotals:
    whole = MetricTotals()
    for part in parts:
        whole.add(*astuple(part))
    return whole
