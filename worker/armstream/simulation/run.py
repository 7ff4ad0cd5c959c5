"""One run of one policy in one world, with the worker's own model and a simulated clock."""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from armstream.model.model import Model
from armstream_producers.worlds import START_MS, Contexts, Feedback, World
from armstream_schemas.experiment import Experiment
from armstream_schemas.times import duration_ms

Floats = NDArray[np.float64]
CURVE_POINTS = 200
# Unless told otherwise a batch is 1% of the rounds so far, which adds next to no regret.
_BATCH_SHARE, _LARGEST_BATCH = 100, 50


@dataclass(frozen=True)
class Timing:
    """All in rounds."""

    rounds: int
    batch: int | None = None  # Decisions that are drawn from one model. None: it grows.
    delay: int = 0  # From a decision to its outcome: the window.
    reward_delay: float = 0.0  # The mean wait for a reward. One that misses the window is lost.


@dataclass(frozen=True)
class Run:
    """What one run came to."""

    curve: Floats  # Cumulative pseudo-regret after each of `marks(rounds)`.
    reward: float
    pulls: Counter[str]

    @property
    def regret(self) -> float:
        return float(self.curve[-1])


def marks(rounds: int) -> NDArray[np.int64]:
    return np.linspace(0, rounds, CURVE_POINTS + 1).round().astype(np.int64)


def run(
    world: World,
    experiment: Experiment,
    timing: Timing,
    seed: int,
    *,
    blind: bool = False,
    advance: Callable[[int], None] = lambda rounds: None,
) -> Run:
    """Play a resolved experiment. With `blind`, contexts do not say which arms are on offer."""
    model, rng = Model(experiment), np.random.default_rng([seed, 3])
    windows, units = _Windows(model, experiment, timing, world.round_ms), _Units(experiment)
    at, curve = marks(timing.rounds), np.zeros(CURVE_POINTS + 1)
    regret, reward, pulls = 0.0, 0.0, Counter[str]()
    for start, end in _batches(timing, experiment, world.round_ms):
        numbers, now = np.arange(start, end), START_MS + start * world.round_ms
        windows.advance_to(start)

        contexts = world.contexts(seed, numbers)
        offered = None if blind else contexts.arms
        x, _ = model.encode(_as_json(contexts, experiment, len(numbers)), now)
        draw = model.decide(x, offered, now, rng)
        arms, actions = list(draw.arms), draw.actions
        if experiment.lock:
            units.lock(contexts.units, offered or [model.available(now)], arms, actions, now)
        switched = units.switched(contexts.units, arms) if contexts.units else None
        feedback = world.play(seed, numbers, arms if actions is None else actions, switched)
        pulls.update(windows.open(start, now, arms, x, actions, feedback))

        so_far = regret + np.cumsum(feedback.best_mean - feedback.mean)
        reached = (start < at) & (at <= end)
        curve[reached] = so_far[at[reached] - start - 1]
        regret, reward = so_far[-1], reward + float(feedback.reward.sum())
        advance(end - start)
    return Run(curve, reward, pulls)


def _as_json(contexts: Contexts, experiment: Experiment, count: int) -> list[bytes]:
    if contexts.features and experiment.features:
        return list(map(msgspec.json.encode, contexts.features))
    return [b""] * count


def _batches(timing: Timing, experiment: Experiment, round_ms: int) -> Iterator[tuple[int, int]]:
    """A batch has one time, so it also ends where an arm is born or dies."""
    changes = {(t - START_MS) / round_ms for life in experiment.lifetimes.values() for t in life}
    start = 0
    for stop in [*sorted(round(it) for it in changes if 0 < it < timing.rounds), timing.rounds]:
        while start < stop:
            size = timing.batch or min(max(1, start // _BATCH_SHARE), _LARGEST_BATCH)
            yield start, (start := min(start + size, stop))


class _Windows:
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
        x: NDArray[np.float32],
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


class _Units:
    """What each unit was last given. In a world with no units, all rounds are for the same one."""

    def __init__(self, experiment: Experiment) -> None:
        self._lock_ms = duration_ms(experiment.lock or "0s")
        self._locks: dict[str, tuple[int, str, Floats | None]] = {}
        self._seen: dict[str, str] = {}

    def lock(
        self,
        units: list[str] | None,
        offered: list[list[str]],
        arms: list[str],
        actions: Floats | None,
        now: int,
    ) -> None:
        """Overwrite the draws of locked units, and lock the rest. One offer may serve all rows."""
        for row, unit in enumerate(units or [""] * len(arms)):
            until, arm, action = self._locks.get(unit, (now, "", None))
            if now < until and actions is not None:
                actions[row] = action
            elif now < until and arm in offered[row % len(offered)]:
                arms[row] = arm
            else:
                action = None if actions is None else actions[row]
                self._locks[unit] = (now + self._lock_ms, arms[row], action)

    def switched(self, units: list[str], arms: list[str]) -> list[bool]:
        changed = []
        for unit, arm in zip(units, arms, strict=True):
            changed.append(self._seen.get(unit, arm) != arm)
            self._seen[unit] = arm
        return changed
