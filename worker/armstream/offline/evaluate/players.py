"""Policies that go through a log. Each divides every row among the arms that are left in it."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.model.sampler import draw_rows
from armstream.offline.evaluate.rounds import Rounds
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.offline.logs.shown import encode_shown
from armstream.policies.arrays import Floats, Mask
from armstream.results.books.ledger import scale
from armstream_schemas import Experiment


class Uniform:
    def playable(self, rounds: Rounds) -> Mask:
        return rounds.offered

    def chances(self, rounds: Rounds, left: Mask) -> Floats:
        shares: Floats = left / np.maximum(left.sum(axis=1, keepdims=True), 1)
        return shares

    def marginals(self, rounds: Rounds) -> Iterator[Floats]:
        while True:
            yield self.chances(rounds, rounds.offered)


class ModelPlayer:
    """An experiment's model."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._model = experiment, Model(experiment)
        self._columns = {arm: at for at, arm in enumerate(experiment.arm_names)}
        self._rng = np.random.default_rng(0)

    def playable(self, rounds: Rounds) -> Mask:
        mask = rounds.offered.copy()
        mask[rounds.offered] = [self._has(arm) for menu in rounds.menus for arm in menu]
        return mask

    def chances(self, rounds: Rounds, left: Mask) -> Floats:
        """For the next position, given that only these arms are left."""
        chances = np.zeros(left.shape)
        if left.any():
            table = self._model.probabilities(*self._ask(rounds, left))
            sizes = left.sum(axis=1)
            chances[left] = table[np.arange(table.shape[1]) < sizes[sizes > 0, None]]
        return chances

    def marginals(self, rounds: Rounds) -> Iterator[Floats]:
        """Each position's chances, below arms that it draws itself. Their mean is the marginal."""
        left = self.playable(rounds)
        while True:
            yield (chances := self.chances(rounds, left))
            rows = np.flatnonzero(left.any(axis=1))
            if len(rows):
                left[rows, draw_rows(chances[rows], self._rng.random(len(rows)))] = False

    def means(self, rounds: Rounds) -> Floats:
        """Each arm's reward in the first position, in [0, 1]. It must have all offered arms."""
        return self._model.predict(*self._ask(rounds, rounds.offered)).clip(0, 1)

    def learn(self, shown: Sequence[LoggedOutcome]) -> None:
        if not (rows := [row for row in shown if self._has(row.arm)]):
            return
        taught = Shown.of(
            self._experiment,
            [row.arm for row in rows],
            encode_shown(self._model, rows)[0],
            scale(np.array([row.reward for row in rows], np.float64), self._experiment),
            [int(row.time or 0) for row in rows],
            items=[row.item for row in rows],
            positions=[row.position or 0 for row in rows],
        )
        self._model.learn(taught)

    def _has(self, arm: str) -> bool:
        return self._experiment.any_arms or arm in self._columns

    def _ask(self, rounds: Rounds, left: Mask) -> tuple[Offers, int]:
        """What the model needs for the rows that have an arm left, and the time."""
        some = list(map(any, left.tolist()))
        rows = list(compress(rounds.rows, some))
        times = [int(row.time or 0) for row in rows]
        arms = [list(compress(*both)) for both in zip(rounds.menus, left.tolist(), strict=True)]
        offers = Offers(
            self._model.encode([row.features for row in rows], times)[0],
            list(compress(arms, some)),
            [row.item for row in rows],
            list(compress(rounds.arm_features, some)),
        )
        return offers, times[0]
