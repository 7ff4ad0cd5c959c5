"""Changes that can be laid over a world, so that it moves as real traffic does."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Kind = Literal["fall", "outage", "day-night", "trend", "dead-feed", "half-lost"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# These leave the chances alone, and lose this share of the rewards on their way.
LOST: dict[Kind, float] = {"dead-feed": 1.0, "half-lost": 0.5}
DAYS_IN_A_RUN = 8
# How long a passing change lasts, as a share of the run.
_OUTAGE, _LOSS = 1 / 80, 1 / 20
_SWING_IN_LOG_ODDS, _TREND_IN_ODDS = 0.4, 1.5


@dataclass(frozen=True)
class Movement:
    """What happens to a world during a run of `rounds`. A sudden change comes midway.

    - `fall`: the best arm falls to the rate of the worst, and stays there.
    - `outage`: the best arm pays nothing for an eightieth of the run.
    - `day-night`: every arm's log odds follow a sine of ±0.4, with `day` rounds in a day.
    - `trend`: every arm's odds grow by half over the run.
    - `dead-feed`, `half-lost`: all rewards, or half, are lost for a twentieth of the run.
    """

    kind: Kind
    rounds: int
    day: float
    # The column of the best arm, and the share of its chance that it keeps in a fall.
    best: int = 0
    kept_in_a_fall: float = 1.0

    @property
    def span(self) -> tuple[float, float]:
        """The first round of a sudden change, and the first round after it."""
        length = np.inf if self.kind == "fall" else _OUTAGE if self.kind == "outage" else _LOSS
        return self.rounds / 2, self.rounds * (0.5 + length)

    def move(self, chances: Floats, numbers: NDArray[np.int64]) -> Floats:
        """The chances in force, from those of the steady world: (rounds, arms)."""
        if self.kind == "day-night":
            swing = _SWING_IN_LOG_ODDS * np.sin(2 * np.pi * numbers / self.day)
            return _with_odds_times(chances, np.exp(swing))
        if self.kind == "trend":
            return _with_odds_times(chances, _TREND_IN_ODDS ** np.minimum(numbers / self.rounds, 1))
        if self.kind in LOST:
            return chances
        moved = chances.copy()
        moved[self._is_on(numbers), self.best] *= self.kept_in_a_fall * (self.kind == "fall")
        return moved

    def reported(self, numbers: NDArray[np.int64]) -> Floats:
        """The share of each round's rewards that are not lost."""
        return 1 - LOST.get(self.kind, 0.0) * self._is_on(numbers)

    def _is_on(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        start, end = self.span
        return (start <= numbers) & (numbers < end)


def _with_odds_times(chances: Floats, factors: Floats) -> Floats:
    raised = chances * factors[:, None]
    return raised / (1 - chances + raised)
