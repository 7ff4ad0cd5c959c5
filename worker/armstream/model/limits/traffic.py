"""How many decisions a period still has to come, so that its total can be spread over them."""

import numpy as np

from armstream.policies.arrays import TINY, Stateful
from armstream.policies.checks import need_array, need_numbers

_PARTS = 24
_STARTS = np.arange(_PARTS)
_UNSEEN = -1.0
# The usual traffic counts as so many parts of evidence of how busy this period is.
_USUAL_WEIGHT = 0.5
# However quiet the rest of a period usually is, it may have this share of the rate so far.
_LEAST_RATE = 0.1
_FIRST_CAUTION = 0.5


class Traffic(Stateful):
    """Decisions in each 24th of a period. A moment is the share of the period that has passed."""

    stored = ("current", "usual", "began")

    def __init__(self, began: float = 0.0) -> None:
        self.current, self.usual = np.zeros(_PARTS), np.full(_PARTS, _UNSEEN)
        # The moment from which the current period has been counted.
        self.began = began

    def check(self) -> None:
        need_array(self.current, "traffic", (_PARTS,), low=0)
        need_array(self.usual, "usual traffic", (_PARTS,), low=_UNSEEN)
        need_numbers([self.began], "start of the traffic")

    def add(self, decisions: int, moment: float) -> None:
        self.current[int(moment * _PARTS)] += decisions

    def next_period(self) -> None:
        blended = np.where(self.usual == _UNSEEN, self.current, (self.usual + self.current) / 2)
        self.usual = np.where(self.began * _PARTS < _STARTS + 0.1, blended, self.usual)
        self.current, self.began = np.zeros(_PARTS), 0.0

    def to_come(self, moment: float) -> float:
        """The rest of the period has its usual shape, and is as much busier as it has been."""
        ahead = (_STARTS + 1 - moment * _PARTS).clip(0, 1)
        counted = ((_STARTS + 1 - self.began * _PARTS).clip(0, 1) - ahead).clip(0)
        decisions, seen = self.current.sum(), self.usual[self.usual != _UNSEEN]
        even = float(decisions / max(counted.sum(), 0.01) * ahead.sum())
        if not seen.any():
            # Saving can be made up for, and spending cannot, so the first period expects more.
            return even * (1 + _FIRST_CAUTION * (1 - moment))
        usual = np.where(self.usual == _UNSEEN, seen.mean(), self.usual)
        prior = _USUAL_WEIGHT * seen.mean() + TINY
        level = (decisions + prior) / (usual @ counted + prior)
        return max(float(level * (usual @ ahead)), _LEAST_RATE * even)
