"""How far each arm is from what the policy has learned of it, in log odds.

A CUSUM (Page, 1954) on the policy's errors raises alarms. The first one switches on a Kalman
filter, which from then on follows each arm's offset, and what the arms have in common.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from armstream.model.changes.columns import ArmColumns
from armstream.policies.arrays import TINY, Floats, Mask
from armstream.policies.checks import need, need_array, need_numbers
from armstream.policies.shifts import tilt

# Each arm has a CUSUM for a jump of each of these sizes, in log odds.
_JUMPS = np.array([-6, -2, -0.7, -0.25, 0.25, 0.7, 2, 6])[:, None]
_IS_FALL, _ODDS_GAINED = _JUMPS < 0, np.expm1(_JUMPS)
# The log likelihood ratio of an alarm. It rises slowly once there are more outcomes than this, so
# that a steady experiment has few false alarms in all, however long it runs.
_BAR, _BAR_RISES_FROM = 12, 100_000
# An arm has an offset of its own once it has this much information, or so many outcomes, and it
# can raise an alarm once it has five times that.
_KNOWN_INFORMATION, _KNOWN_OUTCOMES, _WELL_KNOWN = 4, 100, 5
# The variance that an alarm adds, as shares of its jump's square: to all arms, and to its own.
_COMMON_JUMP, _OWN_JUMP = 0.5, 0.2
# The variance by which all arms drift together, for each unit of information.
_DRIFT = 3e-5
# An arm that fell may come back. Doubt in it grows at this rate, which halves after so many
# outcomes and goes on falling.
_COMEBACK, _COMEBACK_OUTCOMES = 0.3, 5_000
_RECENT_OUTCOMES = 5_000
_LARGEST_OFFSET, _LARGEST_VARIANCE = 20, 1e4
_NEWTON_STEPS, _CLOSE_ENOUGH = 12, 0.2


class Sums(NamedTuple):
    """Some outcomes, by arm. `expected` is what they would have earned at the offsets in force."""

    outcomes: Floats
    earned: Floats
    expected: Floats

    @property
    def expected_rates(self) -> Floats:
        return (self.expected / np.maximum(self.outcomes, TINY)).clip(TINY, 1 - TINY)


class Offsets(ArmColumns):
    """Information is counted as for log odds: n p (1 - p) for n clicks at the rate p."""

    rows = {  # noqa: RUF012
        "offset": 1,
        "outcomes": 1,
        "earned": 1,
        "surplus": 1,
        "recent": 1,
        "age": 1,
        "onset": 1,
        "cusums": len(_JUMPS),
        "starts": len(_JUMPS),
    }
    counts = ("outcomes", "earned", "recent", "age", "cusums")
    stored = ("moments", "alarms", "covariance")

    offset: Floats
    # These three fade by `half_life`, as the policy's own knowledge does.
    outcomes: Floats
    earned: Floats
    # What the arm earned above the predictions, until the first alarm.
    surplus: Floats
    # The arm's part of the last few thousand outcomes.
    recent: Floats
    # The outcomes of all arms since the arm's last alarm, or 0 if it had none; and the time at
    # which the change behind that alarm began.
    age: Floats
    onset: Floats
    # `starts` has the time at which each CUSUM last left zero.
    cusums: Floats
    starts: Floats

    def __init__(self) -> None:
        super().__init__()
        # The sums of the powers 0 to 3 of all rewards.
        self.moments = np.zeros(4)
        self.alarms = 0
        # Of the offsets. Until the first alarm it is implied by the counts, and is left empty.
        self.covariance = np.zeros((0, 0))

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need_array(self.moments, "moments", (4,), low=0)
        need(type(self.alarms) is int, "number of alarms")
        need_numbers([self.alarms], "number of alarms")
        size, limit = self.arms if self.alarms else 0, _LARGEST_VARIANCE
        need_array(self.covariance, "covariance", (size, size), low=-2 * limit, high=2 * limit)
        need(np.abs(self.offset).max() <= _LARGEST_OFFSET, "offsets")

    def clear(self, column: int) -> None:
        super().clear(column)
        if self.alarms:
            self.covariance = np.pad(self.covariance, (0, self.arms - len(self.covariance)))
            self._tie_new_arms()

    @property
    def edge(self) -> float:
        """How far from 0 and 1 a prediction is kept. Nearer, one outcome would raise an alarm."""
        count, total = self.moments[:2].tolist()
        return max(0.1 * min(total + 1, count - total + 1) / (count + 2), 1e-6)

    @property
    def spread(self) -> float:
        """The variance of a reward, as a share of that of a click with the same mean."""
        count, total, squares = self.moments[:3].tolist()
        explained = total * total / (count + TINY)
        return min(max((squares - explained + 1e-6) / (abs(total - explained) + 1e-6), 1e-4), 1)

    @property
    def is_known(self) -> Mask:
        return self._knowledge(self.information) > 1

    def _knowledge(self, information: Floats) -> Floats:
        return np.maximum(information / _KNOWN_INFORMATION, self.outcomes / _KNOWN_OUTCOMES)

    @property
    def common(self) -> float:
        """The offset that the arms share: the middle one, and of two the nearer to zero."""
        is_known = self.is_known
        offsets = np.sort(self.offset[is_known]).tolist()
        # One arm among several is no evidence of what they share.
        if not offsets or (len(offsets) == 1 and not is_known[0] and self.arms > 2):
            return 0.0
        return float(min(offsets[len(offsets) // 2], offsets[(len(offsets) - 1) // 2], key=abs))

    @property
    def busiest(self) -> int:
        return int((self.recent * self.is_known).argmax())

    @property
    def surest(self) -> int:
        """The arm whose offset is best known. Doubt in the others is measured against it."""
        return int(np.where(self.is_known, self.covariance.diagonal(), np.inf).argmin())

    def errors_against(self, other: int) -> Floats:
        """The standard error of each offset's difference from that of another arm."""
        own = self.covariance.diagonal()
        errors: Floats = np.sqrt(np.maximum(own - 2 * self.covariance[other] + own[other], 0))
        return errors

    def fade(self, factor: float) -> None:
        self.outcomes *= factor
        self.earned *= factor
        self.surplus *= factor

    def learn(self, sums: Sums, time: int) -> Mask:
        """Take in outcomes whose decisions began at `time`. Returns the arms that alarmed."""
        information, spread, total = self.information, self.spread, float(sums.outcomes.sum())
        knowledge = self._knowledge(information)
        is_known, can_alarm = knowledge > 1, knowledge > _WELL_KNOWN
        prior = 1 / (information + 1)
        bias = self.surplus / (self.outcomes + 1)
        self.outcomes += sums.outcomes
        self.earned += sums.earned
        self.recent *= math.exp(-total / _RECENT_OUTCOMES)
        self.recent += sums.outcomes
        rates = sums.expected_rates
        # Scaled like this, any rewards say as much as so many clicks.
        trials, wins = sums.outcomes * is_known / spread, sums.earned * is_known / spread
        variances = self.covariance.diagonal() if self.alarms else prior
        jumps = self._detect(trials * can_alarm, wins * can_alarm, rates, bias, variances, time)
        alarms = int(np.count_nonzero(jumps))
        if alarms and not self.alarms:
            self.covariance = np.diag(prior)
        self.alarms += alarms
        if self.alarms:
            self.age[:] = np.where(jumps, 1, self.age + total * (self.age > 0))
            self._doubt(jumps, float(trials @ (rates * (1 - rates))), total)
            self._update(trials, wins, rates)
            self._tie_new_arms()
        elif knowledge.sum() > _WELL_KNOWN / 2:
            self.surplus += sums.earned - sums.expected
        return jumps.astype(bool)

    @property
    def information(self) -> Floats:
        missed = np.maximum(1 - self.earned / np.maximum(self.outcomes, TINY), 0)
        information: Floats = self.earned * missed / self.spread
        return information

    def _detect(
        self,
        trials: Floats,
        wins: Floats,
        rates: Floats,
        bias: Floats,
        variances: Floats,
        time: int,
    ) -> Floats:
        """The size of the jump that each arm has just been seen to make, or 0."""
        # A policy tends to overrate what it chooses. An error that it always had is no change.
        usual = (rates + bias).clip(rates / 2, (1 + rates) / 2)
        unchanged = np.where(_IS_FALL, np.minimum(rates, usual), np.maximum(rates, usual))
        gains = wins * _JUMPS - trials * np.log1p(unchanged * _ODDS_GAINED)
        # A few large sales are no proof of a rise, so a rise is judged by the size of those.
        count, _, squares, cubes = self.moments.tolist()
        large = cubes / (squares + TINY)
        gains[len(_JUMPS) // 2 :] /= max(large / self.spread, 1)
        # The prediction has an error of its own, which all of these outcomes share.
        gains /= 1 + trials * rates * (1 - rates) * np.maximum(variances, 0)
        self.starts[self.cusums == 0] = time
        np.maximum(self.cusums + gains, 0, out=self.cusums)
        jumps = np.zeros(self.arms)
        bar = _BAR + 1.5 * math.log1p(count / _BAR_RISES_FROM)
        if self.cusums.max() > bar:
            alarmed = np.flatnonzero(self.cusums.max(axis=0) > bar)
            likeliest = self.cusums[:, alarmed].argmax(axis=0)
            jumps[alarmed] = _JUMPS[likeliest, 0]
            self.onset[alarmed] = self.starts[likeliest, alarmed]
            self.cusums[:, alarmed] = 0
        return jumps

    def _doubt(self, jumps: Floats, information: float, outcomes: float) -> None:
        """A jump may be the arm's own or that of all arms, and an arm that fell may come back."""
        fallen = (self.offset - self.common).clip(-2, 0) * (self.age > 0)
        comeback = _COMEBACK * fallen**2 * np.log1p(outcomes / (self.age + _COMEBACK_OUTCOMES))
        self.covariance += _COMMON_JUMP * np.square(jumps).max() + _DRIFT * information
        self.covariance += np.diag(_OWN_JUMP * jumps**2 + comeback)

    def _update(self, trials: Floats, wins: Floats, rates: Floats) -> None:
        """A Kalman step. It is repeated in short strides, since an outage is far from linear."""
        moved, now = np.zeros(self.arms), rates
        for _ in range(_NEWTON_STEPS):
            information = trials * now * (1 - now)
            gain = np.eye(self.arms) + self.covariance * information
            covariance = np.linalg.solve(gain, self.covariance)
            step = covariance @ (wins - trials * now + information * moved) - moved
            longest = np.abs(step).max()
            moved += step / max(longest, 1)
            if longest < _CLOSE_ENOUGH:
                break
            now = tilt(rates, moved)
        self.offset[:] = (self.offset + moved).clip(-_LARGEST_OFFSET, _LARGEST_OFFSET)
        # Rounding must not pile up, nor doubt in an arm that is never shown.
        shrink = np.sqrt(_LARGEST_VARIANCE / np.maximum(covariance.diagonal(), _LARGEST_VARIANCE))
        self.covariance = (covariance + covariance.T) / 2 * shrink * shrink[:, None]

    def _tie_new_arms(self) -> None:
        """An arm that the policy hardly knows moves with the rest, and the policy learns it."""
        new, follows = np.flatnonzero(~self.is_known), np.arange(self.arms)
        self.offset[new], follows[new] = self.common, self.surest
        self.covariance = self.covariance[follows[:, None], follows]
        self.covariance[new, new] += 1 / (_KNOWN_INFORMATION + 1)
