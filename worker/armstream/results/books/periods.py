"""Each arm's outcomes by period of decision time, from which changes are found in hindsight.

A period begins small. When there are too many, the neighbours that are most alike are joined, so
the edges that remain are those at which something happened.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from heapq import nlargest
from itertools import accumulate, pairwise, repeat
from operator import attrgetter

from msgspec import Struct

from armstream.formats.updates import Closed
from armstream.results.books.arm_totals import ArmTotals, dispersion
from armstream.results.books.sample import arm_code
from armstream_schemas import Experiment

MOST_PERIODS, ARMS_IN_A_PERIOD = 36, 16
_JOINED_AT_ONCE = 6
_LEAST_OUTCOMES, _LEAST_MS = 200, 1_000
# Joining periods that are large for their age costs up to this much likelihood. So recent periods
# stay small until there is evidence enough to say whether a change began in them.
_RECENCY = 10

_start = attrgetter("start")


class Sums(Struct, array_like=True, gc=False):
    """An arm's outcomes, and the count and total of their usable rewards, scaled to [0, 1]."""

    outcomes: int = 0
    count: int = 0
    total: float = 0.0


class Period(Struct, array_like=True):
    """The outcomes of the decisions from `start` until the next period's."""

    start: int
    outcomes: int = 0
    # By `arm_code`. Where there are many arms, only the busiest are kept.
    arms: dict[int, Sums] = {}


class Periods(Struct, omit_defaults=True):
    periods: list[Period] = []
    # The evidence of a shared holdout, whose units are held out of other experiments too and so
    # do not compare with the rest.
    set_aside: dict[int, Sums] = {}

    def add(self, closed: Closed, experiment: Experiment, arms: Mapping[str, ArmTotals]) -> None:
        """Add the outcomes of single choices. `arms` are the ledger's totals."""
        earliest = min(closed.times)
        self._cut_at(earliest, arms)
        place = self._place_of(earliest)
        places: Iterable[int] = repeat(place)
        if place != self._place_of(max(closed.times)):
            later_starts = [period.start for period in self.periods[1:]]
            places = map(bisect_right, repeat(later_starts), closed.times)
        rewards = closed.rewards
        if closed.mixed or "not_shown" in closed.statuses:
            mixed = set(closed.mixed)
            rewards = [
                None if status == "not_shown" or row in mixed else reward
                for row, (status, reward) in enumerate(zip(closed.statuses, rewards, strict=True))
            ]
        is_aside = map("holdout".__eq__, closed.reasons) if experiment.holdout_group else repeat(0)
        low, high = experiment.reward.bounds
        rows = Counter(zip(places, closed.arms, rewards, is_aside, strict=False))
        for (place, arm, reward, aside), count in rows.items():
            period, code = self.periods[place], arm_code(arm)
            sums = period.arms.get(code) or period.arms.setdefault(code, Sums())
            period.outcomes += count
            sums.outcomes += count
            if reward is not None:
                sums = self.set_aside.setdefault(code, Sums()) if aside else sums
                sums.count += count
                sums.total += count * min(max((reward - low) / (high - low), 0.0), 1.0)

    def _place_of(self, time: int) -> int:
        return max(bisect_right(self.periods, time, key=_start) - 1, 0)

    def _cut_at(self, time: int, arms: Mapping[str, ArmTotals]) -> None:
        """Begin a period at this time, unless the one that it falls in is still small."""
        if not self.periods:
            self.periods.append(Period(time))
        period = self.periods[place := self._place_of(time)]
        # Late outcomes do not split the past: the period must be the newest that is in use.
        is_current = all(later.outcomes < _LEAST_OUTCOMES for later in self.periods[place + 1 :])
        if is_current and period.outcomes >= _LEAST_OUTCOMES and time >= period.start + _LEAST_MS:
            self.periods.insert(place + 1, Period(time))
            if len(self.periods) > MOST_PERIODS:
                self._join_alike(dispersion(arms.values()))
            self._keep_busiest(arms)

    def _join_alike(self, noise: float) -> None:
        periods = self.periods
        ages = [*accumulate(period.outcomes for period in reversed(periods))][::-1]
        costs = [
            _difference(older, newer) / noise + _RECENCY * (older.outcomes + newer.outcomes) / age
            for (older, newer), age in zip(pairwise(periods[:-1]), ages, strict=False)
            if age
        ]
        chosen: set[int] = set()
        for place in sorted(range(len(costs)), key=costs.__getitem__):
            if len(chosen) < _JOINED_AT_ONCE and chosen.isdisjoint((place - 1, place + 1)):
                chosen.add(place)
        for place in sorted(chosen, reverse=True):
            older, newer = periods[place], periods.pop(place + 1)
            older.outcomes += newer.outcomes
            for code, sums in newer.arms.items():
                joined = older.arms.setdefault(code, Sums())
                joined.outcomes += sums.outcomes
                joined.count += sums.count
                joined.total += sums.total

    def _keep_busiest(self, arms: Mapping[str, ArmTotals]) -> None:
        """An arm is kept for its share of the period, or of all time: it may have just fallen."""
        crowded = [period for period in self.periods if len(period.arms) > ARMS_IN_A_PERIOD]
        if not crowded:
            return
        pulls = max(sum(arm.pulls for arm in arms.values()), 1)
        shares = {arm_code(name): arm.pulls / pulls for name, arm in arms.items()}
        for period in crowded:
            worth = {
                code: sums.outcomes / period.outcomes + shares.get(code, 0)
                for code, sums in period.arms.items()
            }
            kept = nlargest(ARMS_IN_A_PERIOD, worth, key=worth.__getitem__)
            period.arms = {code: period.arms[code] for code in kept}


def _difference(older: Period, newer: Period) -> float:
    """About how much log likelihood is lost if each arm has one click rate for both periods."""
    lost = 0.0
    for code, before in older.arms.items():
        if before.count and (after := newer.arms.get(code)) and after.count:
            count = before.count + after.count
            mean = (before.total + after.total + 0.5) / (count + 1)
            gap = before.total / before.count - after.total / after.count
            lost += before.count * after.count / count * gap**2 / (2 * mean * (1 - mean))
    return lost
