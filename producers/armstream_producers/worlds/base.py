"""What every simulated world offers.

A world keeps no state. Whatever happens in a round follows from the seed and the round's number,
so rounds can be asked for in any order and any batches, and every policy meets the same luck.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armstream_producers.worlds.changes import DAYS_IN_A_RUN, LOST, Kind, Movement
from armstream_schemas.errors import ArmstreamError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Numbers = Sequence[int] | Integers
Chosen = Sequence[str] | Sequence[Sequence[str]] | Floats

START_MS = 1_767_571_200_000  # The simulated clock starts on Monday 2026-01-05.
_LUCK, _WAIT, _FIRST_FREE, _LANES = 0, 1, 2, 256
_ROUNDS_TO_FIND_THE_BEST = 1_000


@dataclass(frozen=True)
class Contexts:
    """The fields of some rounds' contexts, one item a round. None: this world has no such field."""

    features: list[dict[str, Any]] | None = None
    arms: list[list[str]] | None = None
    units: list[str] | None = None
    items: list[str] | None = None
    arm_features: list[dict[str, dict[str, Any]]] | None = None  # By arm.


@dataclass(frozen=True)
class Feedback:
    """What followed some decisions. `mean`, `best_mean` and `best_reward` are a reward's `truth`.

    `delay` is exponential and in units of the mean delay, which the caller chooses. For a ranking
    the others are sums over its positions.
    """

    reward: Floats
    delay: Floats
    mean: Floats
    best_mean: Floats
    best_reward: Floats
    by_position: Floats | None = None  # A ranking's rewards: (rounds, positions).
    # By name. `reward` includes each times the weight that the world's experiment gives it.
    metrics: dict[str, Floats] = field(default_factory=dict)


class World:
    """A problem whose truth is known. Rewards lie in [0, 1].

    A subclass gives `chances`. It gives `contexts` and `features` too if the rounds differ.
    """

    rounds = 10_000  # How many to play unless told otherwise.
    round_ms = 1_000  # A round's length on the simulated clock.
    delay = 0  # The simulator's default for the rounds from a decision to its outcome.
    switch_cost = 0.0  # The share of the chance that is lost when a unit's arm changes.
    positions = 1  # With more, `play` takes a ranking for each round.
    live = True  # False if it needs the simulator's clock or memory.
    means: list[float] | None = None  # Each arm's mean, if it is the same in every round.
    change: Movement | None = None  # What `moving` has laid over it.

    def __init__(
        self, name: str, arms: Sequence[str], features: dict[str, Any] | None = None
    ) -> None:
        self.name = name
        self.arms = list(arms)  # Empty if they are continuous, or have no end.
        self.features = features or {}
        self.notes: list[str] = []  # What a user should be told about their file.
        self._column = {arm: column for column, arm in enumerate(self.arms)}

    def experiment(self, **settings: Any) -> dict[str, Any]:
        """The world's entry in an experiment file, with `settings` added."""
        return {"arms": self.arms, "features": self.features, **settings}

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        return Contexts()

    def chances(self, seed: int, numbers: Integers) -> Floats:
        """Each arm's chance of paying in each round: (rounds, arms)."""
        raise NotImplementedError

    def chances_in_force(self, seed: int, numbers: Integers) -> Floats:
        """`chances`, after any change."""
        chances = self.chances(seed, numbers)
        return self.change.move(chances, numbers) if self.change else chances

    def reported(self, numbers: Integers) -> Floats:
        """The share of each round's rewards that reach the experiment. Truth counts them all."""
        return self.change.reported(numbers) if self.change else np.ones(len(numbers))

    def moving(self, kind: Kind, rounds: int | None = None, seed: int = 0) -> "World":
        """This world with a change, for a run of `rounds`. Raises ArmstreamError if it has none.

        The best and the worst arm are those of `seed`, on average over the first rounds.
        """
        moved, best, kept = copy.copy(self), 0, 1.0
        moved.name, moved.means = f"{self.name}, {kind}", None
        moved.rounds = rounds or self.rounds
        if kind not in LOST and type(self).chances is World.chances:
            raise ArmstreamError(f"the world {self.name!r} takes only {' or '.join(LOST)}")
        if kind in ("fall", "outage"):
            if not self.arms:
                raise ArmstreamError(f"the world {self.name!r} has no lasting arm that could fall")
            numbers = np.arange(_ROUNDS_TO_FIND_THE_BEST)
            means = self.steady_means(seed, numbers).mean(axis=0)
            best, kept = int(means.argmax()), float(means.min() / (means.max() or 1))
        day = min(moved.rounds, self.rounds) / DAYS_IN_A_RUN
        moved.change = Movement(kind, moved.rounds, day, best, kept)
        return moved

    def steady_means(self, seed: int, numbers: Integers) -> Floats:
        """Each arm's mean reward in each round, before any change, up to a common factor."""
        return self.chances(seed, numbers)

    def play(
        self, seed: int, numbers: Numbers, chosen: Chosen, switched: Sequence[bool] | None = None
    ) -> Feedback:
        """Play an arm's name, or a row of continuous actions, in each of the rounds.

        `switched` marks the rounds whose unit last saw another arm.
        """
        numbers = np.asarray(numbers, dtype=np.int64)
        chance, prize, best_chance, best_prize = self.odds(seed, numbers, chosen)
        if switched is not None:
            chance = chance * (1 - self.switch_cost * np.asarray(switched))
        drawn, delay = luck(seed, numbers, 1)
        return Feedback(
            reward=np.where(drawn[:, 0] < chance * self.reported(numbers), prize, 0.0),
            delay=delay,
            mean=chance * prize,
            best_mean=best_chance * best_prize,
            best_reward=np.where(drawn[:, 0] < best_chance, best_prize, 0.0),
        )

    def odds(
        self, seed: int, numbers: Integers, chosen: Chosen
    ) -> tuple[Floats, Floats | float, Floats, Floats | float]:
        """The chance of a reward and its size, for the choice and then for the best choice."""
        chances = self.chances_in_force(seed, numbers)
        return chances[np.arange(len(numbers)), self.columns(chosen)], 1.0, chances.max(1), 1.0

    def even_regrets(self, seed: int, numbers: Integers) -> Floats | None:
        """Each round's regret if all that is on offer is equally likely. None: it does not say."""
        return None

    def columns(self, chosen: Iterable[Any]) -> list[int]:
        return [self._column[arm] for arm in chosen]

    def finite(self) -> "World":
        """This world as a policy over finite arms can play it."""
        return self


def uniform(seed: int, numbers: Numbers, count: int) -> Floats:
    """`count` draws from [0, 1) for each round, independent of the round's luck and delay."""
    return _uniform(seed, numbers, _FIRST_FREE + np.arange(count))


def luck(seed: int, numbers: Numbers, positions: int) -> tuple[Floats, Floats]:
    """Each round's draw for each position, and its delay. The first draw is a lone arm's too."""
    drawn = _uniform(
        seed, numbers, np.array([_WAIT, _LUCK, *range(_LANES - positions + 1, _LANES)])
    )
    return drawn[:, 1:], -np.log1p(-drawn[:, 0])


def _uniform(seed: int, numbers: Numbers, lanes: Integers) -> Floats:
    """SplitMix64, which unlike numpy's generators can jump to many positions in one call."""
    position = np.asarray(numbers, dtype=np.int64)[:, None] * _LANES + lanes
    origin = _mix(np.array([(seed + 1) % 2**64], dtype=np.uint64))
    bits = _mix(origin + position.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    return (bits >> np.uint64(11)).astype(np.float64) * 2.0**-53


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def numbered(count: int) -> list[str]:
    return [f"arm-{number}" for number in range(count)]
