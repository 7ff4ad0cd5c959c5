"""One limit's account: what decisions have cost and were allowed, and the price that follows.

Each decision adds to an allowance: `at_most`, or its part of what is left of the period's total.
Spend beyond the allowance is debt. Debt raises the *pressure*, at once and also by a standing part
that goes on growing until the debt is gone. Pressure sets the price of a unit of the metric. Where
no price is enough, as for arms that are still being tried, it also diverts traffic to the cheapest.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from armstream.model.limits.costs import Costs
from armstream.model.limits.traffic import Traffic
from armstream.policies.arrays import NEW, Floats, Indices, Stateful, rearranged
from armstream.policies.checks import HUGE, need_array, need_numbers
from armstream_schemas import limits
from armstream_schemas.experiment_parts import Metric
from armstream_schemas.spend import period_start

# Pacing aims a little below a period's total, because the last windows' costs are only expected.
_AIM = 0.99
# Debt is worked off over this many decisions: more as there have been more, but few of a period's.
_SHORTEST_HORIZON, _LONGEST_HORIZON, _HORIZONS_IN_A_PERIOD = 20, 20_000, 25
# Deciders hear of a price late, so over a shorter horizon it would swing.
_SECONDS_IN_A_HORIZON = 6
# A debt of this share of what is left of a total adds at least 1 to the pressure.
_LARGEST_UNIT = 0.15
# A pressure of 1 prices the whole mean reward. Past these, some and then all traffic is diverted.
_DIVERTS_FROM, _DIVERTS_ALL = 1.5, 2.5
# Unspent allowance is kept up to this much pressure below none, so that a lull buys no spree.
_CREDIT = 0.5
# An arm's cost starts as if so many outcomes had cost as much as the dearest arm's.
_CAUTION = 2
# Until there have been so many outcomes, low costs may only be costs that have yet to show.
_KNOWN_AFTER = 100
_BY_ARM = ("open", "decisions", "paid", "reported")


class Estimate(NamedTuple):
    """How an account stands. Arrays have a row for each arm that it names."""

    # As in `Costs`, but cautious where an arm has had few outcomes.
    effects: Floats
    means: Floats
    spent: float


class Account(Stateful):
    """Times are Unix ms. With no `per` there is one period, which never ends."""

    _numbers = (
        "at_most", "period_ms", "since", "start", "earlier", "allowed", "rate", "standing",
        "horizon", "lifetime", "second", "in_second", "burst", "missing", "reached",
    )  # fmt: skip
    stored = ("names", "costs", "traffic", *_BY_ARM, *_numbers)

    def __init__(self, metric: Metric, bins: int, since: int = 0) -> None:
        self.at_most, self.period_ms = metric.at_most or 0.0, metric.period_ms
        self.names: list[str] = []
        self.costs, self.traffic = Costs(bins), Traffic()
        # For the period's decisions, by arm: the open ones in each bin, all of them, what the
        # closed ones cost, and what reward events have reported of both.
        self.open = np.zeros((0, bins))
        self.decisions, self.paid, self.reported = np.zeros((3, 0))
        # Decisions from before `since` are in none of those, and `earlier` is what they cost.
        self.since, self.earlier = since, 0.0
        self.start = self.start_of(since)
        # The allowance so far, and what each decision now adds to it.
        self.allowed, self.rate = 0.0, self.at_most
        self.standing, self.horizon, self.lifetime = 0.0, float(_SHORTEST_HORIZON), 0
        # The latest second, its decisions, and about the most that a second has lately had.
        self.second, self.in_second, self.burst = 0, 0, 0.0
        # The outcomes that had no value, where the limit is on a mean.
        self.missing = 0
        # The highest total that this period's spend has reached.
        self.reached = 0.0
        self.row: dict[str, int] = {}
        self._live: Collection[str] = ()

    def restore(self, state: dict[str, Any]) -> None:
        bins = self.open.shape[1]
        super().restore(state)
        self.names = msgspec.convert(self.names, list[str])
        self.row = {name: row for row, name in enumerate(self.names)}
        self.costs.check(len(self.row), bins)
        self.traffic.check()
        for name in _BY_ARM:
            shape = (len(self.names), bins) if name == "open" else (len(self.names),)
            need_array(getattr(self, name), "spend", shape, low=-HUGE)
        need_numbers([getattr(self, name) for name in self._numbers], "spend", low=-HUGE)

    def configure(self, at_most: float, arms: Sequence[str]) -> None:
        """A changed limit on the mean holds from now on, and inherits no debt."""
        self._live = arms
        self._live_rows = self.rows(arms)
        if at_most != self.at_most:
            self.rate *= at_most / self.at_most
            self.at_most = at_most
            self.allowed = self.estimate().spent
            self._note_total()

    def forget_bins(self, bins: int) -> None:
        """Keep only what is known of each arm as a whole, for features that have other bins."""
        costs, self.costs = self.costs, Costs(bins)
        self.costs.rearrange(np.full(len(self.names), NEW))
        for row, outcomes in enumerate(costs.outcomes.tolist()):
            self.costs.recall(row, int(outcomes), costs.means[row])
        self.open = np.pad(self.open[:, :1], ((0, 0), (0, bins - 1)))

    def rows(self, arms: Collection[str]) -> Indices:
        """Each arm's row. Removed arms keep theirs, since their decisions may still be open."""
        if new := [arm for arm in dict.fromkeys(arms) if arm not in self.row]:
            wanted = {*arms, *self._live}
            retired = [name for name in self.names if name not in wanted][: -limits.RETIRED_ARMS]
            self.earlier += float(self.paid[[self.row[name] for name in retired]].sum())
            self.names = [name for name in self.names if name not in retired] + new
            order = np.array([self.row.get(name, NEW) for name in self.names], np.intp)
            self.costs.rearrange(order)
            for name in _BY_ARM:
                setattr(self, name, rearranged(getattr(self, name), order))
            self.row = {name: row for row, name in enumerate(self.names)}
            self._live_rows = self.rows(self._live)
        return np.fromiter(map(self.row.__getitem__, arms), np.intp, len(arms))

    def start_of(self, time: int) -> int:
        """The start of the period that holds a time."""
        return period_start(time, self.period_ms) if self.period_ms else 0

    # What the learner tells it

    def opened(self, rows: Indices, bins: Indices, counts: Floats, time: int) -> None:
        """Count decisions: `counts` of them for each of these arms in these bins."""
        if self.start_of(time) > self.start:
            self._next_period(time)
        if time < max(self.since, self.start):
            return
        np.add.at(self.open, (rows[:, None], bins), counts[:, None])
        np.add.at(self.decisions, rows, counts)
        count = int(counts.sum())
        self.lifetime += count
        if time // 1_000 > self.second:
            self.second, self.in_second, self.burst = time // 1_000, 0, 0.9 * self.burst
        self.in_second += count
        self.burst = max(self.burst, self.in_second)
        horizon = min(10 * math.sqrt(self.lifetime), _LONGEST_HORIZON)
        self.horizon = max(horizon, _SECONDS_IN_A_HORIZON * self.burst)
        if self.period_ms:
            self._pace(count, (time - self.start) / self.period_ms)
        self.horizon = max(self.horizon, _SHORTEST_HORIZON)
        self.allowed += count * self.rate
        estimate = self.estimate()
        unit = self._unit(estimate)
        debt = (estimate.spent - self.allowed) / unit
        self.standing += min(max(debt, -1), 1) * min(count / self.horizon / 2, 0.25)
        self.standing = min(max(self.standing, 0), _DIVERTS_ALL)
        if self.period_ms:
            # A large debt is spread over the rest of the period, by lowering the rate.
            self.allowed = max(self.allowed, estimate.spent - unit / 2)
        if self.period_ms or self.is_known:
            self.allowed = min(self.allowed, estimate.spent + (self.standing + _CREDIT) * unit)
        self._note_total()

    def report(self, rows: Indices, changes: Floats, times: Indices) -> None:
        """Take in what reward events said of open decisions."""
        self.reported += np.bincount(rows, changes * self._holds(times), len(self.names))
        self._note_total()

    def closed(self, rows: Indices, bins: Indices, values: Floats | None, times: Indices) -> None:
        """A value of NaN is none. `values` is None if the metric was declared after them."""
        is_held = self._holds(times)
        np.subtract.at(self.open, (rows[is_held, None], bins[is_held]), 1)
        # A process that had yet to hear of the limit did not say which bins its decisions were in.
        np.maximum(self.open, 0, out=self.open)
        if values is not None:
            # An outcome with no value adds nothing to a total, and no debt to a mean.
            is_missing = np.isnan(values)
            values = np.where(is_missing, 0.0 if self.period_ms else self.at_most, values)
            self.missing += 0 if self.period_ms else int(np.count_nonzero(is_missing & is_held))
            self.paid += np.bincount(rows, values * is_held, len(self.names))
            self.costs.learn(rows, bins, values)
        self._note_total()

    def _holds(self, times: Indices) -> Any:
        return times >= max(self.since, self.start)

    def _pace(self, count: int, moment: float) -> None:
        if self.lifetime == count:
            self.traffic.began = moment
        self.traffic.add(count, moment)
        to_come = count + self.traffic.to_come(moment)
        left = max(_AIM * self.at_most - self.allowed, 1e-6 * self.at_most)
        self.rate = left / to_come
        in_all = to_come + float(self.decisions.sum())
        self.horizon = min(self.horizon, in_all / _HORIZONS_IN_A_PERIOD)

    def _next_period(self, time: int) -> None:
        self.start, self.earlier, self.allowed, self.reached = self.start_of(time), 0.0, 0.0, 0.0
        for name in _BY_ARM:
            getattr(self, name).fill(0)
        if self.lifetime:
            self.traffic.next_period()

    def _note_total(self) -> None:
        """Caution may hold decisions back for a while, but it never ends a period."""
        if self.period_ms and self._spent(self.costs.effects) >= self.at_most:
            self.reached = max(self.reached, self.at_most)

    # How it stands

    @property
    def is_known(self) -> bool:
        return bool(self.costs.outcomes.sum() >= _KNOWN_AFTER)

    def estimate(self) -> Estimate:
        """Open decisions count at their expected cost, or at what was reported if that is more."""
        costs = self.costs
        dearest = costs.means[costs.outcomes > 0].max(initial=0)
        guesses = np.maximum(self.reported / np.maximum(self.decisions, 1), dearest)
        caution = (guesses - costs.means) * _CAUTION / (costs.outcomes + _CAUTION)
        effects = costs.effects.copy()
        effects[:, 0] += caution
        return Estimate(effects, costs.means + caution, self._spent(effects))

    def _spent(self, effects: Floats) -> float:
        expected = self.paid + (self.open * effects).sum(axis=1)
        spent = np.where(self.reported > 0, np.maximum(expected, self.reported), expected)
        return self.earlier + float(spent.sum())

    @property
    def cheapest(self) -> float:
        """The mean cost of the cheapest declared arm. One with no outcomes may cost nothing."""
        return float(self.costs.means[self._live_rows].min())

    @property
    def _slack(self) -> float:
        """What a decision may spend beyond the cheapest arm's cost. It is always above 0."""
        return max(self.rate - self.cheapest, self.rate / 10)

    def _unit(self, estimate: Estimate) -> float:
        """The debt that adds 1 to the pressure. It is more where a price moves the spend more."""
        slack, spread = self._slack, float(np.ptp(estimate.means[self._live_rows]))
        unit = math.sqrt(slack * max(slack, spread)) * self.horizon
        if not self.period_ms:
            return unit
        left = max(self.at_most - estimate.spent, _LARGEST_UNIT * self.at_most)
        return min(unit, _LARGEST_UNIT * left)

    def charge(self, estimate: Estimate, debt: float) -> tuple[float, float]:
        """A unit's price, as a multiple of the mean reward, and the share of traffic to divert."""
        slack = self._slack
        pressure = min(max(self.standing + debt / self._unit(estimate), 0), _DIVERTS_ALL)
        return pressure**2 / slack, max(pressure - _DIVERTS_FROM, 0) / (
            _DIVERTS_ALL - _DIVERTS_FROM
        )
