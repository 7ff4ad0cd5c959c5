"""Policies that go through a log. Each divides every row among the arms that are left in it."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.model.sampler import draw_rows
from armstream.offline.evaluate.rounds import Rounds
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.offline.logs.shown import encode_shown
from armstream.policies.arrays import Encoded, Floats, Mask
from armstream.policies.offers import take
from armstream.results.books.ledger import scale
from armstream_schemas import Experiment


class Uniform:
    """The policy that gives every offered arm the same chance."""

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
        self._declared = tuple(experiment.arm_names)
        self._is_declared = set(self._declared).__contains__
        self._rng = np.random.default_rng(0)

    def playable(self, rounds: Rounds) -> Mask:
        table = np.zeros((len(rounds.distinct_menus), rounds.offered.shape[1]), bool)
        for mask, menu in zip(table, rounds.distinct_menus, strict=True):
            mask[: len(menu)] = self._experiment.any_arms or list(map(self._is_declared, menu))
        return table[rounds.menu_numbers]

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
        if self._experiment.needs_offers:
            return self._model.predict(*self._ask(rounds, rounds.offered)).clip(0, 1)
        # For a fixed list it is quicker to predict every arm than to read each row's offer.
        every = self._model.predict(Offers(self._encode(rounds)), rounds.times[0]).clip(0, 1)
        columns, means = rounds.columns_of(self._declared), np.zeros(rounds.offered.shape)
        means[np.nonzero(columns >= 0)[0], columns[columns >= 0]] = every[columns >= 0]
        return means

    def learn(self, shown: Sequence[LoggedOutcome]) -> None:
        has_any = self._experiment.any_arms
        if not (rows := [row for row in shown if has_any or self._is_declared(row.arm)]):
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

    def _encode(self, rounds: Rounds) -> Encoded:
        return self._model.encode([row.features for row in rounds.rows], rounds.times)[0]

    def _ask(self, rounds: Rounds, left: Mask) -> tuple[Offers, int]:
        """What the model needs for the rows that have an arm left, and the time."""
        x = self._encode(rounds)
        # Where every row offers just the declared arms, the model need not read the offers.
        is_whole = rounds.distinct_menus == [self._declared] and left.all()
        arms = [] if is_whole else list(map(list, map(compress, rounds.menus, left.tolist())))
        offers = Offers(x, arms, [row.item for row in rounds.rows], rounds.arm_features)
        some = np.flatnonzero(left.any(axis=1))
        return offers if len(some) == len(x) else take(offers, some), rounds.times[some[0]]
