"""Race policies in simulated worlds, with no Kafka.

>>> from armstream_producers.worlds import Means
>>> result = Simulation([Means([0.7, 0.3])], "ucb", Settings(rounds=500, runs=2)).play()
>>> 0 < result.regret < result.bound
True
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from armstream.policies.arrays import Floats
from armstream.simulation.delays import Timing
from armstream.simulation.run import NAME, marks, run
from armstream.stats.bounds import regret_bound
from armstream_producers.worlds import World
from armstream_schemas.errors import ArmstreamError
from armstream_schemas.experiment import Experiment
from armstream_schemas.experiment_file import parse_experiment

# With a mean wait of a sixteenth of the window, one reward in nine million misses it.
_WAITS_IN_A_WINDOW = 16


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What all the policies in a race share. None means the world's or the worker's default."""

    rounds: int | None = None
    runs: int = 1
    seed: int = 0
    batch: int | None = None
    delay: int | None = None
    reward_delay: float | None = None
    min_exploration: float | None = None
    learn: Literal["at_close", "early"] = "at_close"
    half_life: str | None = None
    lock: str | None = None
    blind: bool = False  # Hide features, sleep and lifetimes from the policy.


@dataclass(frozen=True)
class Result:
    """One policy's runs. Each curve has a value for each of `rounds`."""

    policy: str
    world: str
    rounds: Floats
    curves: Floats  # Cumulative pseudo-regret, one row a run.
    bounds: Floats | None
    reward: float  # The mean for a round.
    shares: dict[str, float]  # Of the pulls, by arm. Empty for actions and for several worlds.

    @property
    def regret(self) -> float:
        return float(self.curves[:, -1].mean())

    @property
    def errors(self) -> Floats | None:
        """The standard error of the mean curve. One run has none."""
        if len(self.curves) < 2:
            return None
        return np.asarray(self.curves.std(axis=0, ddof=1) / math.sqrt(len(self.curves)))

    @property
    def stderr(self) -> float | None:
        return None if self.errors is None else float(self.errors[-1])

    @property
    def bound(self) -> float | None:
        return None if self.bounds is None else float(self.bounds[-1])


class Simulation:
    """One policy in one world, or in each test of a table. Making one checks its settings.

    `policy` is a name, a name with options as in "epsilon-greedy:k=50", or None for the default.
    """

    def __init__(self, worlds: Sequence[World], policy: str | None, settings: Settings) -> None:
        self._settings = settings
        self._games = [_game(world, _parse_policy(policy), settings) for world in worlds]
        self.name = policy or self._games[0][1].policy_name
        self.total_rounds = settings.runs * sum(timing.rounds for *_, timing in self._games)

    def play(self, advance: Callable[[int], None] = lambda rounds: None) -> Result:
        """Play every run. `advance` hears of the rounds played since it last did."""
        settings, games = self._settings, self._games
        runs = [
            run(*game, settings.seed * 2**32 + number, blind=settings.blind, advance=advance)
            for number, game in enumerate(games * settings.runs)
        ]
        world = games[0][0]
        bounds = [_bounds(*game, step=1 if len(games) == 1 else 20) for game in games]
        return Result(
            policy=self.name,
            world=world.name if len(games) == 1 else f"{len(games):,} tests",
            rounds=np.mean([marks(timing.rounds) for *_, timing in games], axis=0),
            curves=np.array([it.curve for it in runs]),
            bounds=None if bounds[0] is None else np.mean(np.array(bounds), axis=0),
            reward=sum(it.reward for it in runs) / self.total_rounds,
            shares={
                arm: sum(it.pulls[arm] for it in runs) / self.total_rounds
                for arm in (world.arms if len(games) == 1 else [])
            },
        )


def even_split(worlds: Sequence[World], rounds: int | None) -> float | None:
    """The mean regret of a plain A/B test, in worlds whose means are fixed."""
    regrets = [(rounds or w.rounds) * (max(w.means) - np.mean(w.means)) for w in worlds if w.means]
    return float(np.mean(regrets)) if regrets else None


def _parse_policy(text: str | None) -> dict[str, str] | None:
    if text is None:
        return None
    name, _, options = text.partition(":")
    policy = {}
    for option in filter(None, options.split(",")):
        key, equals, value = option.partition("=")
        if not equals:
            raise ArmstreamError(f"--policy {text!r:.80}: write options as in epsilon-greedy:k=50")
        policy[key.strip()] = value.strip()
    return {**policy, "name": name.strip().lower()}


def _game(
    world: World, policy: dict[str, str] | None, settings: Settings
) -> tuple[World, Experiment, Timing]:
    timing = _timing(world, settings)
    try:
        return world, _experiment(world, policy, settings, timing), timing
    except ArmstreamError:
        if world.finite() is world:
            raise
        return _game(world.finite(), policy, settings)


def _timing(world: World, settings: Settings) -> Timing:
    delay = world.delay if settings.delay is None else settings.delay
    if not delay and (settings.reward_delay or settings.learn == "early"):
        raise ArmstreamError("--learn early and --reward-delay need a window: give --delay ROUNDS")
    wait = delay / _WAITS_IN_A_WINDOW if settings.reward_delay is None else settings.reward_delay
    if not 0 <= wait < math.inf:
        raise ArmstreamError("--reward-delay: must be a number of rounds")
    return Timing(settings.rounds or world.rounds, settings.batch, delay, wait)


def _experiment(
    world: World, policy: dict[str, str] | None, settings: Settings, timing: Timing
) -> Experiment:
    given: dict[str, Any] = world.experiment(
        policy=policy,
        reward={"window": f"{max(timing.delay, 1) * world.round_ms}ms", "learn": settings.learn},
        half_life=settings.half_life,
        lock=settings.lock,
    )
    if settings.min_exploration is not None:
        given["min_exploration"] = settings.min_exploration
    if settings.blind:
        hidden = {**given, "arms": world.arms, "features": {}}
        if hidden == {"arms": [], "features": {}, **given} and not world.contexts(0, [0]).arms:
            raise ArmstreamError(f"--blind: the world {world.name!r} has nothing to hide")
        given = hidden
    try:
        return parse_experiment(NAME, given)
    except ArmstreamError as error:
        raise ArmstreamError(str(error).removeprefix(f"experiments.{NAME}").lstrip(".: ")) from None


def _bounds(world: World, experiment: Experiment, timing: Timing, step: int) -> Floats | None:
    """The bound at each mark, worked out at every `step`-th."""
    if world.means is None or regret_bound(experiment, 1, world.means) is None:
        return None
    at = marks(timing.rounds)
    bounds = [regret_bound(experiment, int(rounds), world.means) or 0.0 for rounds in at[::step]]
    return np.asarray(np.interp(at, at[::step], bounds))
