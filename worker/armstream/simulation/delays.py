"""When the model hears of each decision, reward and outcome.

This stands in for the engine's join. Here each decision has one reward, known from the start, so
there is nothing to match, and no record to write and read again.
"""

import heapq
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from armstream.model.model import Model
from armstream.policies.arrays import Encoded, Floats
from armstream_producers.worlds import Feedback
from armstream_schemas.experiment import Experiment


@dataclass(frozen=True)
class Timing:
    """All in rounds."""

    rounds: int
    batch: int | None = None  # Decisions that are drawn from one model. None: it grows.
    delay: int = 0  # From a decision to its outcome: the window.
    reward_delay: float = 0.0  # The mean wait for a reward. One that misses the window is lost.


class Delays:
    """Decisions that wait for their window to close, and rewards on their way."""

    def __init__(self, model: Model, experiment: Experiment, timing: Timing, round_ms: int) -> None:
        self._model, self._timing, self._round_ms = model, timing, round_ms
        self._early = experiment.reward.learn == "early"
        self._closings: deque[tuple[int, Callable[[], None]]] = deque()
        self._arrivals: list[tuple[float, str, float, int]] = []

    def open(
        self,
        start: int,
        now: int,
        arms: list[str],
        x: Encoded,
        actions: Floats | None,
        feedback: Feedback,
    ) -> Counter[str]:
        """Take in a batch of decisions, and return its pulls."""
        pulls = Counter(arms)
        self._model.opened(pulls, now)
        waits = feedback.delay * self._timing.reward_delay
        rewards = np.where(waits <= self._timing.delay, feedback.reward, 0.0)
        delays: list[int | None] | None = None
        if self._early:
            delays = [None] * len(arms)
            for row in np.flatnonzero(rewards).tolist():
                wait = float(waits[row])
                delays[row] = int(wait * self._round_ms)
                heapq.heappush(self._arrivals, (start + wait, arms[row], float(rewards[row]), now))

        def close() -> None:
            hinted = rewards.tolist() if self._early else None
            times = [now] * len(arms)
            self._model.closed(
                arms, x, rewards, times, actions=actions, delays=delays, hinted=hinted
            )

        self._closings.append((start + len(arms) + self._timing.delay, close))
        return pulls

    def advance_to(self, number: int) -> None:
        """Tell the model all that has happened before a round."""
        arrived = []
        while self._arrivals and self._arrivals[0][0] <= number:
            arrived.append(heapq.heappop(self._arrivals))
        if arrived:
            _, arms, rewards, times = zip(*arrived, strict=True)
            self._model.hinted(list(arms), rewards, times)
        while self._closings and self._closings[0][0] <= number:
            self._closings.popleft()[1]()
