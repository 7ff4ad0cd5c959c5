"""One run. Every contestant meets the same contexts and the same luck, in the same batches."""

from functools import lru_cache

import msgspec
import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.model.features import Encoder
from armstream.policies.columns import Columns
from armstream_schemas.experiment_file import parse_experiment


class Ours:
    """The worker's own model. It gets the encoded features, and peers the same as columns."""

    def __init__(self, world, seed, **settings):
        settings = {"min_exploration": 0, **settings}
        self._model = Model(parse_experiment("raced", world.experiment(**settings)))
        self._rng = np.random.default_rng([seed, 3])

    def choose(self, x):
        self._draw = self._model.draw(Offers(x), 0, self._rng)
        return self._draw.arms if self._draw.actions is None else self._draw.actions

    def learn(self, x, rewards):
        arms, actions = self._draw.arms, () if self._draw.actions is None else self._draw.actions
        self._model.closed(
            Shown.of(self._model.experiment, arms, x, rewards, [0] * len(x), actions=actions)
        )


class Peer:
    """A subclass gives `pick`, which returns arms' numbers, and `teach`."""

    def __init__(self, world, seed):
        self.arms, self.seed, self.rng = world.arms, seed, np.random.default_rng([seed, 3])
        self.columns = Columns(parse_experiment("raced", world.experiment(policy=None)))

    def choose(self, x):
        self._rows = self.columns.expand(x).astype(float)
        self._picked = np.asarray(self.pick(self._rows))
        return [self.arms[arm] for arm in self._picked] if self.arms else self._picked

    def learn(self, x, rewards):
        self.teach(self._rows, self._picked, rewards)

    def centred(self, rows):
        """Numbers on [-1, 1] and a constant, which suits linear models best."""
        rows = rows.copy()
        rows[:, : self.columns.ordered] = 2 * rows[:, : self.columns.ordered] - 1
        return np.column_stack([rows, np.ones(len(rows))])


def race(contestant, world, seed, batch=None):
    """Cumulative pseudo-regret. By default a batch is 1% of the rounds so far, from 1 to 50."""
    x, start, regret = _encoded(world, seed), 0, 0.0
    while start < world.rounds:
        end = min(start + (batch or min(max(1, start // 100), 50)), world.rounds)
        feedback = world.play(seed, np.arange(start, end), contestant.choose(x[start:end]))
        contestant.learn(x[start:end], feedback.reward)
        regret += float((feedback.best_mean - feedback.mean).sum())
        start = end
    return regret


@lru_cache(maxsize=32)
def _encoded(world, seed):
    features = world.contexts(seed, np.arange(world.rounds)).features or [{}] * world.rounds
    encoder = Encoder(parse_experiment("raced", world.experiment()).features)
    return encoder.encode(list(map(msgspec.json.encode, features)), 0)[0]
