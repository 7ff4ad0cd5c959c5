"""The lift over the holdout, and the checks that it must pass to be believed."""

from typing import Literal, Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import astuple

from armstream.formats.updates import OVERRULED, Closed
from armstream.policies.arrays import Indices, Mask
from armstream.results.books.cohorts import cohorts_of, with_step
from armstream.results.books.comparison import Comparison, Difference, cells_of
from armstream.results.books.guards import Guard, OpenEnded
from armstream_schemas import Experiment

# A failed check takes the verdict's place, so it must seldom fail by chance, or over a trifle:
# a holdout within a hundredth of its size, or one more outcome in a thousand with no reward.
_CHECK_ERROR_RATE = 0.005
_TRIFLING_SIZE = 0.01
_TRIFLING_MISSING = 0.001
# The recent lift is of the last one or two periods. A period is a quarter of the time so far.
_SHORTEST_PERIOD_MS = 60_000
_LONGEST_PERIOD_MS = 7 * 86_400_000
_RECENT_BUCKETS = 32
# Squares of sums of rewards up to this size stay finite.
_LARGEST_REWARD = 1e100

Doubt = Literal["sizes", "missing", "clipping"]


class Lift(Difference):
    """The difference in clipped rewards, in the user's units, since the holdout began."""

    # Why its interval is no verdict.
    doubt: Doubt | None = None
    # The holdout's share of all outcomes, if that is not what the experiment asks.
    wrong_share: float | None = None
    # The difference in the share of outcomes that are unshown or null, once there are any.
    missing: Difference | None = None
    # The difference in rewards as they were sent, once any has been clipped.
    unclipped: Difference | None = None
    # The difference in clipped rewards since `recent_since`, in Unix ms.
    recent: Difference | None = None
    recent_since: int | None = None

    @property
    def verdict(self) -> int:
        """1 for a sure gain, -1 for a sure loss, and otherwise 0."""
        return 0 if self.doubt else self.sign


class Mark(Struct, array_like=True):
    """The clipped rewards as they stood when a period began."""

    time: int
    rewards: Comparison


class Holdout(Comparison, omit_defaults=True, kw_only=True):
    """The comparison of clipped rewards, with those that check it."""

    share: float
    baseline: str | dict[str, float]
    group: str | None = None
    # Each of these two is made when it first has something to add.
    unclipped: Comparison | None = None
    missing: Comparison | None = None
    began: int = 0
    marks: list[Mark] = field(default_factory=list)
    metrics: dict[str, OpenEnded] = field(default_factory=dict)
    guards: dict[str, Guard] = field(default_factory=dict)
    rollout_steps: list[float] = field(default_factory=list)
    # The time of its first decisions, if the experiment had others before.
    first_decided: int = 0

    @classmethod
    def start(cls, experiment: Experiment, first_decided: int = 0) -> Self:
        share, group = experiment.holdout, experiment.holdout_group
        return cls(
            share=share, baseline=_baseline(experiment), group=group, first_decided=first_decided
        )

    def describes(self, experiment: Experiment) -> bool:
        """Another share, group or baseline is another comparison, which starts from nothing."""
        held_out = experiment.holdout, experiment.holdout_group
        return (self.share, self.group) == held_out and self.baseline == _baseline(experiment)

    def record(self, closed: Closed, experiment: Experiment, has_clipped: bool) -> None:
        """Count each outcome for its unit's group. `has_clipped` is of the earlier outcomes.

        A `mixed` outcome counts too. The holdout has none, so leaving them out would take the
        units that come back from the policy's side alone.
        """
        self.rollout_steps = with_step(self.rollout_steps, closed.rollout)
        cells, counted = _cells(closed, self.rollout_steps)
        rewards = closed.shown_rewards()[counted]
        self._record_metrics(closed, cells, counted, experiment)
        self._mark(closed.times[-1])
        is_missing = np.isnan(rewards)
        if self.missing is None and is_missing.any():
            self.missing = self.zeros()
        if self.missing:
            self.missing.add(cells, is_missing.astype(float))
        low, high = experiment.outcome_bounds
        clipped = np.minimum(np.maximum(rewards, low), high)
        if self.unclipped is None and has_clipped:
            # The sums so far may lack what was clipped off, as those of release 0.2.0 do.
            self.unclipped = Comparison()
        elif self.unclipped is None and (np.abs(rewards - clipped) > 0).any():
            self.unclipped = self.copy()
        if self.unclipped:
            self.unclipped.add(cells, rewards.clip(-_LARGEST_REWARD, _LARGEST_REWARD))
        self.add(cells, clipped)

    def _record_metrics(
        self, closed: Closed, cells: Indices, counted: Mask | slice, experiment: Experiment
    ) -> None:
        """Add to the evidence of the metrics and guards, and forget those that were removed."""
        self.metrics = {name: self.metrics.get(name) or OpenEnded() for name in experiment.metrics}
        for name, compared in self.metrics.items():
            compared.add(cells, closed.shown_metric(name)[counted])
        self.guards = {name: self.guards.get(name) or Guard() for name in experiment.guards}
        for name in experiment.guards:
            if self.guards[name].resumed != (resumed := experiment.resumed.get(name, 0)):
                self.guards[name] = Guard(resumed)
            values = closed.shown_rewards() if name == "reward" else closed.shown_metric(name)
            # What was still pending when the guard was resumed is what it has stopped already.
            values = np.where(np.array(closed.times) < resumed, np.nan, values)
            self.guards[name].add(cells, values[counted])

    def lift(self, experiment: Experiment) -> Lift | None:
        """None until both groups have a reward."""
        low, high = experiment.outcome_bounds
        span = high - low
        if not (self.describes(experiment) and (clipped := self.difference(span))):
            return None
        lift = Lift(*astuple(clipped))
        share = (self.missing or self).share_if_not(self.share, _CHECK_ERROR_RATE)
        if share is not None and abs(share / self.share - 1) > _TRIFLING_SIZE:
            lift.wrong_share = share
        lift.missing = self.missing.difference(1, _CHECK_ERROR_RATE) if self.missing else None
        lift.unclipped = self.unclipped.difference(span) if self.unclipped else None
        if len(self.marks) > 1 and (recent := self.since(self.marks[0].rewards).difference(span)):
            lift.recent, lift.recent_since = recent, self.marks[0].time
        # No difference of clipped rewards can be wider than their range.
        for difference in lift, lift.recent:
            if difference and difference.lower is not None and difference.upper is not None:
                difference.lower = max(difference.lower, -span)
                difference.upper = min(difference.upper, span)
        lift.doubt = self._doubt(lift)
        return lift

    def _doubt(self, lift: Lift) -> Doubt | None:
        if lift.wrong_share is not None:
            return "sizes"
        if lift.missing and lift.missing.sign and abs(lift.missing.value) > _TRIFLING_MISSING:
            return "missing"
        if self.unclipped and lift.sign != (lift.unclipped.sign if lift.unclipped else 0):
            return "clipping"
        return None

    def _mark(self, time: int) -> None:
        self.began = self.began or time
        period = min(max((time - self.began) // 4, _SHORTEST_PERIOD_MS), _LONGEST_PERIOD_MS)
        if time >= (self.marks[-1].time if self.marks else self.began) + period:
            self.marks = [*self.marks[-1:], Mark(time, self.copy(_RECENT_BUCKETS))]


def _cells(closed: Closed, rollout_steps: list[float]) -> tuple[Indices, Mask | slice]:
    """The cell of each outcome that is in a group, and which outcomes those are."""
    reasons = np.array(closed.reasons, object)
    units = np.array(closed.units, np.intp)
    cells = cells_of(units, reasons == "holdout", cohorts_of(units, rollout_steps))
    if OVERRULED.isdisjoint(closed.reasons):
        return cells, slice(None)
    counted = ~np.isin(reasons, list(OVERRULED))
    return cells[counted], counted


def _baseline(experiment: Experiment) -> str | dict[str, float]:
    return experiment.baseline_action or experiment.baseline_arm
