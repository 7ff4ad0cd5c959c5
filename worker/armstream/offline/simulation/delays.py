"""When the model hears of each decision, reward and outcome.

This stands in for the engine's join. Here each decision has one reward, known from the start, so
there is nothing to match, and no record to write and read again.
"""

import heapq
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from armstream.decide.columns import Decisions
from armstream.formats.updates import TEACHING
from armstream.model import Model, Shown
from armstream.offline.simulation.credit import Credit
from armstream.policies.arrays import Floats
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
        self._credit = (
            Credit(experiment.reward, timing.delay) if experiment.reward.by_unit else None
        )
        self._closings: deque[tuple[int, Callable[[], None]]] = deque()
        self._arrivals: list[tuple[float, str, float, int]] = []
        # Each limited metric's values that are on their way: when, which, the arm, and the rest.
        self._costs: list[tuple[float, str, str, float, int]] = []
        for name in experiment.limited:
            model.spending.begin(name)

    def open(self, start: int, decisions: Decisions, feedback: Feedback) -> None:
        """Take in a batch of decisions, the first of which was made in the round `start`."""
        closes = start + decisions.count + self._timing.delay
        waits = feedback.delay * self._timing.reward_delay
        if self._credit:
            units = [unit or "" for unit in decisions.contexts.units]
            rewards = self._credit.open(start, units, feedback.reward, waits)
            self._closings.append((closes, partial(self._credit.close, units)))
        elif feedback.by_position is None:
            rewards = np.where(waits <= self._timing.delay, feedback.reward, 0.0)
        else:
            rewards = np.where(waits[:, None] <= self._timing.delay, feedback.by_position, 0.0)

        if self._model.spending:
            self._spend(closes, start + waits, decisions, feedback)
        if not (rows := [row for row, it in enumerate(decisions.reasons) if it in TEACHING]):
            return
        teaching = decisions.pick(rows)
        self._model.opened(Counter(chain(*teaching.shown_arms())), teaching.times[0])
        delays = self._expect(start, teaching, rewards[rows], waits[rows]) if self._early else []
        self._closings.append((closes, lambda: self._close(teaching, rewards[rows], delays)))

    def advance_to(self, number: int) -> None:
        """Tell the model all that has happened before a round."""
        if self._credit:
            self._credit.advance_to(number)
        arrived = []
        while self._arrivals and self._arrivals[0][0] <= number:
            arrived.append(heapq.heappop(self._arrivals))
        if arrived:
            _, arms, rewards, times = zip(*arrived, strict=True)
            self._model.hinted(list(arms), rewards, times)
        while self._costs and self._costs[0][0] <= number:
            _, name, arm, cost, time = heapq.heappop(self._costs)
            self._model.spending.report(name, [arm], [cost], [time])
        while self._closings and self._closings[0][0] <= number:
            self._closings.popleft()[1]()

    def _spend(
        self, closes: int, arrives: Floats, decisions: Decisions, feedback: Feedback
    ) -> None:
        """Count a batch against the limits. Each decision pays for the round that it played."""
        rows = [row for row, reason in enumerate(decisions.reasons) if reason != "excluded"]
        if not rows:
            return
        spending, counted = self._model.spending, decisions.pick(rows)
        spending.opened_in(counted.arms, counted.encoded, counted.times[0])
        metrics = {name: values[rows] for name, values in feedback.metrics.items()}
        for name in self._model.experiment.limited:
            for row in np.flatnonzero(metrics[name]).tolist():
                cost = name, counted.arms[row], float(metrics[name][row]), counted.times[row]
                heapq.heappush(self._costs, (min(float(arrives[rows[row]]), closes), *cost))
        outcomes = counted.arms, counted.encoded, counted.times, feedback.reward[rows], metrics
        self._closings.append((closes, partial(spending.closed, *outcomes)))

    def _close(self, decisions: Decisions, rewards: Floats, delays: list[int | None]) -> None:
        """`rewards` has a column for each position, or is flat if there is one."""
        arms = decisions.shown_arms()
        sizes = list(map(len, arms))
        table = rewards.reshape(len(arms), -1)
        shown = Shown.of(
            self._model.experiment,
            list(chain(*arms)),
            decisions.encoded,
            table[np.arange(table.shape[1]) < np.array(sizes)[:, None]],
            decisions.times,
            items=decisions.contexts.items,
            sizes=sizes,
            actions=[list(action.values()) for action in decisions.actions if action],
        )
        self._model.closed(shown, delays, rewards.tolist() if delays else ())

    def _expect(
        self, start: int, decisions: Decisions, rewards: Floats, waits: Floats
    ) -> list[int | None]:
        """Under `learn: early`: send the rewards on their way, and return their delays in ms."""
        delays: list[int | None] = [None] * decisions.count
        for row in np.flatnonzero(rewards).tolist():
            wait, arm, time = float(waits[row]), decisions.arms[row], decisions.times[row]
            delays[row] = int(wait * self._round_ms)
            heapq.heappush(self._arrivals, (start + wait, arm, float(rewards[row]), time))
        return delays


def actions_of(decisions: Decisions) -> Floats | None:
    """A row for each decision, if the arms are continuous."""
    actions = [list(action.values()) for action in decisions.actions if action]
    return np.array(actions) if actions else None
