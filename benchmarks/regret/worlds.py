"""More kinds of problem than the simulator ships. Each seed draws its own truth."""

import dataclasses

import numpy as np

from armstream_producers.worlds import Contexts, World
from armstream_producers.worlds.base import numbered, uniform


class Mixed(World):
    """Numbers that are uniform on [0, 1], and categories of which some values are commoner."""

    def __init__(self, name, *, arms, numbers=0, sizes=(), rounds=10_000):
        features = {f"x{i}": {"min": 0, "max": 1} for i in range(numbers)}
        features |= {f"c{i}": [f"v{j}" for j in range(size)] for i, size in enumerate(sizes)}
        super().__init__(name, numbered(arms), features)
        self.rounds, self.numbers, self.sizes = rounds, numbers, np.array(sizes, int)

    def draw(self, seed, numbers):
        drawn = uniform(seed, numbers, len(self.features))
        categories = drawn[:, self.numbers :] ** 1.5 * self.sizes
        return drawn[:, : self.numbers].round(4), categories.astype(int)

    def contexts(self, seed, numbers):
        x, categories = (part.tolist() for part in self.draw(seed, numbers))
        rows = [row + [f"v{j}" for j in its] for row, its in zip(x, categories, strict=True)]
        return Contexts([dict(zip(self.features, row, strict=True)) for row in rows])

    def chances(self, seed, numbers):
        return self.truth(np.random.default_rng([seed, 7]), *self.draw(seed, numbers))


class Steps(Mixed):
    """Each arm's mean is a random tree with four leaves."""

    def truth(self, rng, x, categories):
        arms = len(self.arms)
        columns, at = rng.integers(self.numbers, size=(3, arms)), rng.uniform(0.2, 0.8, (3, arms))
        first, left, right = (x[:, columns[i]] > at[i] for i in range(3))
        leaf = 2 * first + np.where(first, right, left)
        return rng.uniform(0.1, 0.9, (4, arms))[leaf, np.arange(arms)]


class Logistic(Mixed):
    """Log odds that add up: a part for the arm, one for the context, and one for the pair."""

    def __init__(self, name, *, rate, effect, **shape):
        super().__init__(name, **shape)
        self.rate, self.effect = rate, effect

    def truth(self, rng, x, categories):
        arms = len(self.arms)
        starts = self.numbers + np.cumsum(self.sizes) - self.sizes
        size = (self.numbers + self.sizes.sum(), arms)
        weights = rng.normal(size=size) + rng.normal(size=(size[0], 1))
        terms = (x - 0.5) * 12**0.5 @ weights[: self.numbers]
        terms += weights[categories + starts].sum(axis=1)
        odds = self.effect * (terms / len(self.features) ** 0.5 + 0.5 * rng.normal(size=arms))
        return 1 / (1 + (1 / self.rate - 1) * np.exp(-odds))


class Revenue(Logistic):
    """A sale pays a log-normal amount, about 4% of the declared range and now and then all."""

    _AMOUNTS = np.minimum(np.random.default_rng(0).lognormal(-3.7, 1, 4096), 1)

    def play(self, seed, numbers, chosen, switched=None):
        sales, mean = super().play(seed, numbers, chosen), self._AMOUNTS.mean()
        amounts = self._AMOUNTS[(np.exp(-sales.delay) * (len(self._AMOUNTS) - 1)).astype(int)]
        return dataclasses.replace(
            sales,
            reward=sales.reward * amounts,
            mean=sales.mean * mean,
            best_mean=sales.best_mean * mean,
        )


class Bumps(Mixed):
    """Each arm is best around a point of its own in the first three numbers."""

    def __init__(self, name, *, scale=1, **shape):
        super().__init__(name, **shape)
        self.scale = scale

    def truth(self, rng, x, categories):
        centres = rng.random((len(self.arms), 3))
        bumps = np.exp(-((x[:, None, :3] - centres) ** 2).sum(axis=2) / 0.15)
        return self.scale * (0.05 + 0.5 * bumps)
