"""Regret of the policy for items, over that of unsharpened `thompson` run apart for each item.

With no items, the peer is `thompson` with its default sharpening.
Both meet the same luck, have the default floor, and learn after each batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.model.sampler import draw_rows, with_floor
from armstream.policies.base import Evidence
from armstream.policies.thompson import Thompson, chance_of_best, posterior
from armstream_producers.worlds import read_tests
from armstream_producers.worlds.base import World
from armstream_producers.worlds.plain import Means
from armstream_producers.worlds.revenue import Prices
from armstream_producers.worlds.stories import Stories
from armstream_schemas import parse_experiment

_AT_ONCE, _BATCHES_OF_A_STORY = 100, 50


class Problem(NamedTuple):
    world: World
    # The item of each round, as a number below `items`.
    item_of: Callable
    items: int
    rounds: int
    batch: int
    settings: dict | None = None


class Apart:
    def __init__(self, problem, experiment):
        self._sums = np.zeros((3, problem.items, len(problem.world.arms)))
        self._experiment = experiment

    def probabilities(self, items, offered):
        wins, losses = posterior(Evidence(*self._sums[:, items], 0 * offered))
        shares = chance_of_best(np.where(offered, wins, 100), np.where(offered, losses, 1e20))
        return with_floor(shares * offered, offered, self._experiment.min_exploration)

    def learn(self, items, arms, rewards):
        for power, sums in enumerate(self._sums):
            np.add.at(sums, (items, arms), rewards**power)


class Plain(Apart):
    """For a world with no items: `thompson` with today's defaults, and every arm declared."""

    def __init__(self, problem, experiment):
        super().__init__(problem, experiment)
        self._policy = Thompson(parse_experiment("plain", {"arms": problem.world.arms}))

    def probabilities(self, items, offered):
        sums, shares = self._sums[:, offered], np.zeros(offered.shape)
        shares[offered] = self._policy.shares(Evidence(*sums, 0 * sums[0]), 1)
        return with_floor(shares, offered, self._experiment.min_exploration)


class Pooled:
    def __init__(self, problem, experiment):
        self._model = Model(experiment)
        self._arms = np.array(problem.world.arms, object)
        self._items = np.array([f"item-{number}" for number in range(problem.items)], object)

    def probabilities(self, items, offered):
        offers = [self._arms[row].tolist() for row in offered]
        chances = np.zeros(offered.shape)
        table = self._model.probabilities(Offers(_x(items), offers, self._items[items].tolist()), 0)
        chances[offered] = table[np.arange(table.shape[1]) < offered.sum(axis=1, keepdims=True)]
        return chances

    def learn(self, items, arms, rewards):
        names, times = self._arms[arms].tolist(), np.zeros(len(arms), int)
        self._model.learn(
            Shown.of(
                self._model.experiment,
                names,
                _x(items),
                rewards,
                times,
                items=self._items[items].tolist(),
            )
        )


def regret(contestant, problem, seed):
    world, rng, total = problem.world, np.random.default_rng(seed), 0.0
    experiment = parse_experiment("items", world.experiment() | (problem.settings or {}))
    player, (low, high) = contestant(problem, experiment), experiment.reward.bounds
    for start in range(0, problem.rounds, problem.batch):
        numbers = np.arange(start, min(start + problem.batch, problem.rounds))
        items = problem.item_of(seed, numbers)
        distinct, first, places = np.unique(items, return_index=True, return_inverse=True)
        chances = world.chances(seed, numbers[first])
        prizes = world.prizes(seed, numbers[first]) if isinstance(world, Prices) else chances**0
        shares = player.probabilities(distinct, chances > 0)
        arms = draw_rows(shares[places], rng.random(len(items)))
        rewards = (rng.random(len(items)) < chances[places, arms]) * prizes[places, arms]
        player.learn(items, arms, (rewards - low) / (high - low))
        means = chances * prizes
        total += (means.max(axis=1) - (shares * means).sum(axis=1)) @ np.bincount(places)
    return total


def stories(tests, impressions):
    world = Stories(tests, impressions=impressions, at_once=min(_AT_ONCE, len(tests)))
    batch = impressions * min(_AT_ONCE, len(tests)) // _BATCHES_OF_A_STORY
    return Problem(world, lambda _, it: world.stories(it), len(tests), world.rounds, batch)


def prices(demand, products=20_000, rounds=1_000_000, batch=500, **settings):
    world = Prices(demand, products)
    return Problem(world, world.products, products, rounds, batch, settings)


class Churn(World):
    """No items. Arms are born one after another, and `alive` of them are on offer."""

    def __init__(self, arms, alive, rounds, rate):
        super().__init__("churn", [f"arm-{number}" for number in range(arms)])
        self.rounds, self._alive, self._rate = rounds, alive, rate

    def experiment(self, **settings):
        return {"arms": "any", **settings}

    def chances(self, seed, numbers):
        count = len(self.arms)
        rates = self._rate * np.random.default_rng([seed, 1]).lognormal(0, 0.5, count)
        age = np.arange(count) - (numbers * (count - self._alive) // self.rounds)[:, None]
        return np.minimum(rates, 0.95) * ((age >= 0) & (age < self._alive))


def churn(arms, alive, rounds, rate):
    return Problem(Churn(arms, alive, rounds, rate), lambda _, it: 0 * it, 1, rounds, 500)


def high_rates(items, impressions):
    odds = np.random.default_rng(0).normal(0, [[1], [0.5], [0.5], [0.5], [0.5]], (5, items))
    rates = 1 / (1 + np.exp(-1.5 - odds[0] - odds[1:]))
    return stories([Means(row) for row in rates.T.tolist()], impressions)


def upworthy(data):
    """The tests, with each rate shrunk to its test's by the share of the spread that is noise."""
    tests = read_tests(data / "upworthy.csv")
    rates = [np.array(test.means) + 1e-5 for test in tests]
    noise = [len(it) / (test.rounds * it.mean()) for test, it in zip(tests, rates, strict=True)]
    spread = np.mean([it.var(ddof=1) / it.mean() ** 2 for it in rates]) - np.mean(noise)
    return [
        Means((it.mean() + (it - it.mean()) * spread / (spread + own)).tolist())
        for it, own in zip(rates, noise, strict=True)
    ]


def _x(items):
    return np.zeros((len(items), 0), np.float32)
