"""Race policies in simulated worlds, with no Kafka.

>>> from armstream_producers.worlds import Means
>>> result = Simulation([Means([0.7, 0.3])], "ucb", Settings(rounds=500, runs=2)).play()
>>> 0 < result.regret < result.bound
True
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np

from armstream.offline.simulation.delays import Timing
from armstream.offline.simulation.run import marks, run
from armstream.offline.simulation.settings import Settings, game, parse_policy
from armstream.policies.arrays import Floats
from armstream.results.bounds import regret_bound
from armstream_producers.worlds import World
from armstream_schemas.errors import ArmstreamError
from armstream_schemas.experiment import Experiment
from armstream_schemas.resolve import policy_names

__all__ = ["Result", "Settings", "Simulation", "even_split", "field_for"]

_ROUNDS_AT_ONCE = 10_000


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
    metrics: dict[str, float]  # The mean for a round of each of the world's metrics.
    limits: dict[str, float]  # The spend, as a share of what all rounds or periods allowed.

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
        self._games = [game(world, parse_policy(policy), settings) for world in worlds]
        self.experiment = self._games[0][1]
        self.name = policy or self.experiment.policy_name
        self.total_rounds = settings.runs * sum(timing.rounds for *_, timing in self._games)

    def play(self, advance: Callable[[int], None] = lambda rounds: None) -> Result:
        """Play every run. `advance` hears of the rounds played since it last did."""
        settings, games = self._settings, self._games
        runs = [
            run(*it, settings.seed_of(number), blind=settings.blind, advance=advance)
            for number, it in enumerate(games * settings.runs)
        ]
        world, counted = games[0][0], max(sum(played.pulls.total() for played in runs), 1)
        bounds = [_bounds(*it, step=1 if len(games) == 1 else 20) for it in games]
        return Result(
            policy=self.name,
            world=world.name if len(games) == 1 else f"{len(games):,} tests",
            rounds=np.mean([marks(timing.rounds) for *_, timing in games], axis=0),
            curves=np.array([it.curve for it in runs]),
            bounds=None if bounds[0] is None else np.mean(np.array(bounds), axis=0),
            reward=sum(it.reward for it in runs) / counted,
            shares={
                arm: sum(it.pulls[arm] for it in runs) / counted
                for arm in (world.arms if len(games) == 1 else [])
            },
            metrics={
                name: sum(played.metrics[name] for played in runs) / counted
                for name in runs[0].metrics
            },
            limits={
                name: float(np.mean([played.limits[name] for played in runs]))
                for name in runs[0].limits
            },
        )


def field_for(worlds: Sequence[World], settings: Settings) -> list[Simulation]:
    """Who races if no policy is named: the default, and with offers all that can serve them.

    Nearly every policy can serve a fixed list of arms, and to play them all would take minutes.
    """
    default = Simulation(worlds, None, settings)
    field = {default.experiment.policy_name: default}
    for name in policy_names() if default.experiment.needs_offers else ():
        with suppress(ArmstreamError):
            other = Simulation(worlds, name, settings)
            field.setdefault(other.experiment.policy_name, other)
    return list(field.values())


def even_split(
    worlds: Sequence[World], rounds: int | None, seeds: Sequence[int] = (0,)
) -> float | None:
    """The mean regret of a plain A/B test, in worlds whose means are fixed or that can tell it."""
    regrets = [_even_regret(world, rounds or world.rounds, seeds) for world in worlds]
    known = [regret for regret in regrets if regret is not None]
    return float(np.mean(known)) if known else None


def _even_regret(world: World, rounds: int, seeds: Sequence[int]) -> float | None:
    if world.means:
        return float(rounds * (max(world.means) - np.mean(world.means)))
    total = 0.0
    for seed, start in product(seeds, range(0, rounds, _ROUNDS_AT_ONCE)):
        regrets = world.even_regrets(seed, np.arange(start, min(start + _ROUNDS_AT_ONCE, rounds)))
        if regrets is None:
            return None
        total += float(regrets.sum())
    return total / len(seeds)


def _bounds(world: World, experiment: Experiment, timing: Timing, step: int) -> Floats | None:
    """The bound at each mark, worked out at every `step`-th."""
    if world.means is None or regret_bound(experiment, 1, world.means) is None:
        return None
    at = marks(timing.rounds)
    bounds = [regret_bound(experiment, int(rounds), world.means) or 0.0 for rounds in at[::step]]
    return np.asarray(np.interp(at, at[::step], bounds))
