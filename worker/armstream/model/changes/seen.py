"""The changes that are sure and large enough to tell people of."""

from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from armstream.model.changes.columns import ArmColumns
from armstream.model.changes.offsets import Offsets, Sums
from armstream.policies.arrays import TINY, Floats, Mask
from armstream.policies.checks import HUGE, need
from armstream.policies.shifts import tilt

MOST_CHANGES = 50
# An arm that is this far below the others, in log odds, gets only probes.
DOWN = -2.0
# A change is told if it is this large, in log odds, and so many standard errors from none.
_NOTABLE, _SURE = 0.25, 3.5
# The offsets lean on a prior, so the outcomes alone must agree, by so many standard errors.
_AGREED = 2.5
# The log likelihood ratio at which the other arms are taken to have moved with the busiest.
_TOGETHER = 5.0
# The rate after a change is measured from the first outcomes that would have earned so many
# rewards before it.
_FIRST_MEASURE, _LAST_MEASURE = 5, 200


class NoticedChange(msgspec.Struct, frozen=True, array_like=True):
    """Something that was seen. Times are those of decisions, and rates are scaled to [0, 1]."""

    kind: Literal["fell", "rose", "silent"]
    # None if all arms moved together, and for a silent feed.
    arm: str | None
    # When it began, as nearly as can be told.
    time: int
    # The mean reward, in the first position and in the contexts where the arm was shown.
    before: float
    after: float
    # When it came back to where it was, or rewards came again. None while it lasts.
    ended: int | None = None
    # Whether the arm fell so far below the others that it gets only probes.
    is_down: bool = False


class _Gap(NamedTuple):
    """How far an arm has moved from its rival, in log odds, and the standard error of that."""

    size: float
    error: float


class Seen(ArmColumns):
    """A bounded list of changes, oldest first, which is kept in step with the offsets."""

    rows = {"told": 1, "untold": 1, "before": 1, "since": 3, "alarming": 3}  # noqa: RUF012
    counts = ("untold", "before", "since", "alarming")
    stored = ("together", "rate")

    # The arm's offset from the others as last told, and 1 if it has alarmed since. Column 0 has
    # no arm of its own, so its `told` is for all arms together.
    told: Floats
    untold: Floats
    # The rate that was expected of the arm when it alarmed.
    before: Floats
    # The `Sums` since the last alarm, and those that raised it. They expect no offset.
    since: Floats
    alarming: Floats

    def __init__(self) -> None:
        super().__init__()
        self.changes: list[NoticedChange] = []
        # The evidence since the last alarm that the other arms have moved with the busiest.
        self.together = 0.0
        # The recent rate of all arms, with no offset.
        self.rate = 0.0

    def state(self) -> dict[str, Any]:
        return super().state() | {"changes": self.changes}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.changes = msgspec.convert(state["changes"], list[NoticedChange])
        need(0 <= self.rate <= 1 and self.before.max() <= 1, "rates of arms")
        need(0 <= self.together <= HUGE, "evidence")
        for change in self.changes:
            need(0 <= change.before <= 1 and 0 <= change.after <= 1, "rates of a change")
            need(max(abs(change.time), abs(change.ended or 0)) <= HUGE, "times of a change")

    def add(self, change: NoticedChange) -> None:
        """When the list is full, what has ended goes first, and of that what all arms did."""
        self.changes.append(change)
        if len(self.changes) > MOST_CHANGES:
            older = self.changes[: MOST_CHANGES // 2]
            self.changes.remove(min(older, key=lambda old: (old.ended is None, _matters(old))))

    def end(self, arm: str | None, time: int, *, silence: bool = False) -> None:
        for place in self._lasting(arm, silence):
            change = self.changes[place]
            self.changes[place] = replace(change, ended=max(time, change.time))

    def teach(self, offsets: Offsets, names: list[str], sums: Sums, time: int) -> Mask:
        """Have `offsets` learn, and note what that shows. Returns the arms that alarmed."""
        rates, total = sums.expected_rates, float(sums.outcomes.sum())
        # No arm has an offset before the first alarm.
        unmoved_rates = tilt(rates, -offsets.offset) if offsets.alarms else rates
        unmoved = Sums(sums.outcomes, sums.earned, sums.outcomes * unmoved_rates)
        weight = total / (total + float(offsets.recent.sum()))
        self.rate += weight * (min(float(unmoved.expected.sum()) / total, 1) - self.rate)
        if offsets.alarms:
            self._weigh_together(offsets, unmoved)
        alarmed = offsets.learn(sums, time)
        if not offsets.alarms:
            return alarmed
        if alarmed.any():
            first = alarmed & (self.untold == 0)
            self.before[first], self.untold[alarmed] = rates[first], 1
            self.since[:], self.alarming[:], self.together = 0, unmoved, 0.0
        else:
            self.since += unmoved
        for column in np.flatnonzero(self.untold[1:] + np.abs(self.told[1:])).tolist():
            self._follow_arm(column + 1, names[column + 1], offsets, sums, time)
        self._follow_all(offsets, time)
        return alarmed

    def _follow_arm(self, column: int, arm: str, offsets: Offsets, sums: Sums, time: int) -> None:
        # An arm is held against the busiest other one that has not moved, as that is best known.
        standing = offsets.recent * offsets.is_known
        standing[1:] /= 1 + 1e6 * np.abs(self.told[1:])
        standing[column] = 0
        rival = int(standing.argmax())
        level = float(offsets.offset[rival])
        gap = _Gap(offsets.offset[column] - level, offsets.errors_against(rival)[column])
        told, is_untold = float(self.told[column]), bool(self.untold[column])
        began = int(offsets.onset[column]) if is_untold else time
        if told and gap.size * np.sign(told) + gap.error < min(abs(told) / 2, 1):
            self.end(arm, began)
            self.told[column] = self.untold[column] = 0
        elif is_untold and _is_new(told, gap, *self._measured(column, rival, offsets)):
            after, before = self._rate_since(column, offsets.spread), float(self.before[column])
            if (after < before) == (gap.size < told) and (told or self._is_own(column, rival)):
                kind: Any = "fell" if after < before else "rose"
                self.add(
                    NoticedChange(kind, arm, began, before, after, is_down=bool(gap.size < DOWN))
                )
                self.told[column], self.untold[column] = gap.size, 0
        elif is_untold and abs(gap.size - told) + gap.error < _NOTABLE:
            self.untold[column] = 0
        elif told and not is_untold:
            for place in self._lasting(arm)[-1:]:
                self.changes[place] = replace(self.changes[place], is_down=bool(gap.size < DOWN))
            # The sums since the last alarm are this arm's to use only if that alarm was its own.
            if offsets.age[column] <= offsets.age[offsets.age > 0].min(initial=np.inf):
                self._measure_again(column, arm, gap, sums, offsets.spread)

    def _measured(self, column: int, rival: int, offsets: Offsets) -> tuple[_Gap, float]:
        """The gap by the outcomes since the last alarm alone, and the rival's own offset."""
        outcomes, earned, expected = (self.since + self.alarming)[:, [column, rival]]
        wins, due = earned / offsets.spread + 0.5, expected / offsets.spread + 0.5
        trials = outcomes / offsets.spread + 1
        losses = np.maximum(trials - wins, 0.5)
        own, level = np.log(wins / losses * np.maximum(trials - due, 0.5) / due).tolist()
        variances = 1 / wins + 1 / losses + 1 / (offsets.information[[column, rival]] + 1)
        return _Gap(own - level, float(np.sqrt(variances.sum()))), level

    def _is_own(self, column: int, rival: int) -> bool:
        """If all arms lose the same share of their rewards, their log odds move unequally."""
        _, earned, expected = (self.since + self.alarming)[:, [column, rival]] + TINY
        own, other = earned / expected - 1
        return bool(other / (own or TINY) < 0.6)

    def _rate_since(self, column: int, spread: float) -> float:
        """The outcomes that raised an alarm may be partly from before it, so others come first."""
        outcomes, earned, _ = self.since[:, column]
        if outcomes * self.before[column] < _FIRST_MEASURE * spread:
            outcomes, earned, _ = self.since[:, column] + self.alarming[:, column]
        return min(float(earned / (outcomes + TINY)), 1)

    def _measure_again(self, column: int, arm: str, gap: _Gap, sums: Sums, spread: float) -> None:
        """The new rate was first told from few outcomes, so improve it for a while."""
        for place in self._lasting(arm)[-1:]:
            change, after = self.changes[place], self._rate_since(column, spread)
            earlier = self.since[0, column] - sums.outcomes[column]
            # Much more than was expected may be the start of the arm's return.
            is_turning = sums.earned[column] > 2 * sums.expected[column] + spread / 2
            is_early = earlier * change.before < _LAST_MEASURE * spread
            if is_early and not is_turning and (after < change.before) == (change.kind == "fell"):
                self.changes[place] = replace(change, after=after)
                self.told[column] = max(self.told[column], gap.size, key=abs)

    def _weigh_together(self, offsets: Offsets, unmoved: Sums) -> None:
        others, common = offsets.is_known, offsets.common
        others[1:] &= self.told[1:] == 0
        others[offsets.busiest] = np.count_nonzero(offsets.is_known) == 1
        trials = unmoved.outcomes * np.log1p(unmoved.expected_rates * np.expm1(common))
        gain = float((unmoved.earned * common - trials)[others].sum()) / offsets.spread
        self.together = max(self.together + gain, 0.0)

    def _follow_all(self, offsets: Offsets, time: int) -> None:
        told, common = float(self.told[0]), offsets.common
        least = min(abs(common), offsets.offset[offsets.busiest] * np.sign(common))
        if told and common * np.sign(told) < min(abs(told) / 2, 1):
            self.end(None, time)
            self.told[0] = self.together = 0.0
        elif not told and least > _NOTABLE and self.together > _TOGETHER:
            began = max([int(offsets.onset.max()), *(old.ended or 0 for old in self.changes)])
            kind: Any = "fell" if common < 0 else "rose"
            after = float(tilt(self.rate, offsets.offset[offsets.busiest]))
            self.add(NoticedChange(kind, None, began, self.rate, after))
            self.told[0] = common
            self.untold[np.abs(offsets.offset - common) < abs(common) / 2] = 0

    def _lasting(self, arm: str | None, silence: bool = False) -> list[int]:
        return [
            place
            for place, change in enumerate(self.changes)
            if change.ended is None and change.arm == arm and (change.kind == "silent") == silence
        ]


def _is_new(told: float, filtered: _Gap, measured: _Gap, level: float) -> bool:
    """Whether an arm is surely neither where it was last told to be, nor back with the others."""
    if told < DOWN and filtered.size < told:
        return False
    # If the rival has moved further, the news is the rival's.
    return abs(measured.size + level - told) > abs(level) and all(
        abs(filtered.size - place) > max(_NOTABLE, _SURE * filtered.error)
        and (measured.size - place) * np.sign(filtered.size - place) > _AGREED * measured.error
        for place in (told, 0)
    )


def _matters(change: NoticedChange) -> bool:
    return change.arm is not None or change.kind == "silent"
