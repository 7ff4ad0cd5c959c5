"""Metrics against the holdout, and the guards that stop an experiment when one is surely worse."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from msgspec import Struct, field

from armstream.policies.arrays import Floats, Indices
from armstream.results.books.comparison import BUCKETS, ERROR_RATE, Comparison, Difference
from armstream_schemas import Experiment
from armstream_schemas.experiment_parts import Stop

# A guard looks at one end of each interval, so it errs at half of this rate on all of its evidence,
# and at as much again on all the later stretches together.
GUARD_ERROR_RATE = 0.01
# A stretch begins after each so many held-out values. Those that are kept are ever further apart.
_VALUES_BETWEEN_MARKS = 500
_THINNING = 8
_MARK_BUCKETS = 32


class OpenEnded(Struct):
    """A comparison of values that have no declared range.

    Its interval allows for one value that the smaller group has yet to meet, as far off as any that
    either group has met. So a rare event or a very large order widens it, wherever that lands.
    """

    comparison: Comparison = field(default_factory=Comparison)
    lowest: float | None = None
    highest: float | None = None

    def add(self, cells: Indices, values: Floats) -> None:
        """A value of NaN is left out."""
        if len(known := values[~np.isnan(values)]):
            self.lowest = float(known.min(initial=np.inf if self.lowest is None else self.lowest))
            self.highest = float(
                known.max(initial=-np.inf if self.highest is None else self.highest)
            )
            self.comparison.add(cells, values)

    def difference(
        self, error_rate: float = ERROR_RATE, since: Comparison | None = None
    ) -> Difference | None:
        """It has no interval while all values are equal, as nothing says how far one may stray."""
        span = (self.highest or 0) - (self.lowest or 0)
        comparison = self.comparison.since(since) if since else self.comparison
        if (found := comparison.difference(span, error_rate)) and not span:
            found.lower = found.upper = None
        return found


class Guard(Struct):
    """One guard's evidence: the decisions that were made since `resumed`, in Unix ms.

    A long harmless past would hide a new harm, so it also looks at stretches that began later.
    """

    resumed: int = 0
    values: OpenEnded = field(default_factory=OpenEnded)
    # The evidence as it stood when each kept stretch began, by the stretch's number.
    marks: dict[int, Comparison] = {}
    # The held-out values since the latest mark.
    unmarked: int = 0

    def add(self, cells: Indices, values: Floats) -> None:
        if self.unmarked >= _VALUES_BETWEEN_MARKS:
            self._mark()
        is_held_out = cells // BUCKETS % 2 == 1
        self.unmarked += int(np.count_nonzero(is_held_out & ~np.isnan(values)))
        self.values.add(cells, values)

    def breach(self, margin: float, higher_is_better: bool) -> Difference | None:
        """The first stretch in which the policy is surely worse by more than the margin."""
        for found in filter(None, self._differences()):
            if found.lower is None or found.upper is None:
                continue
            if (-found.upper if higher_is_better else found.lower) > margin:
                return found
        return None

    def _differences(self) -> Iterator[Difference | None]:
        yield self.values.difference(GUARD_ERROR_RATE)
        for number, mark in self.marks.items():
            # These shares of the error rate add up to 1, however many stretches there will be.
            yield self.values.difference(GUARD_ERROR_RATE / (number * (number + 1)), mark)

    def _mark(self) -> None:
        """Begin a stretch. Of the others, keep the latest multiple of 8, that of 64, and so on."""
        latest = max(self.marks, default=0) + 1
        kept = {latest - latest % _THINNING**power for power in range(latest.bit_length())}
        self.marks = {number: mark for number, mark in self.marks.items() if number in kept}
        self.marks[latest], self.unmarked = self.values.comparison.copy(_MARK_BUCKETS), 0


def new_stops(
    guards: Mapping[str, Guard], standing: Iterable[Stop], experiment: Experiment, now: int
) -> Iterator[Stop]:
    """A stop for each guard that is breached and has none standing.

    A concluded experiment serves its winner, of which the policy's outcomes prove nothing.
    """
    stopped = {stop.metric for stop in standing}
    for name, margin in () if experiment.concluded else experiment.guards.items():
        guard = guards.get(name)
        if not guard or name in stopped or guard.resumed != experiment.resumed.get(name, 0):
            continue
        is_higher_better = name == "reward" or experiment.metrics[name].better == "higher"
        if found := guard.breach(margin, is_higher_better):
            yield Stop(name, now, guard.resumed, margin, found.policy_mean, found.holdout_mean)
