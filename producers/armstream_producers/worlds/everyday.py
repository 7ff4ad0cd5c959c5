"""Eight days of everyday traffic, at the rates that it has. They are made to take a change."""

from dataclasses import replace
from typing import Any

import numpy as np

from armstream_producers.worlds.base import (
    Chosen,
    Contexts,
    Feedback,
    Floats,
    Integers,
    Numbers,
    World,
    uniform,
)
from armstream_producers.worlds.changes import DAYS_IN_A_RUN

_ROUNDS = 400_000
_ROUTES = ["route-a", "route-b", "route-c"]
_CARDS = ["domestic", "foreign", "prepaid"]
_CARD_SHARES = [0.6, 0.3, 0.1]
_APPROVED = [[0.97, 0.94, 0.90], [0.93, 0.88, 0.91], [0.80, 0.86, 0.78]]
_MEAN_BASKET = 0.2


class Everyday(World):
    """Named arms, each with a fixed chance."""

    rounds = _ROUNDS
    round_ms = DAYS_IN_A_RUN * 86_400_000 // _ROUNDS

    def __init__(self, name: str, chances: dict[str, float]) -> None:
        super().__init__(name, list(chances))
        self.means = list(chances.values())
        self._chances = np.array([self.means])

    def chances(self, seed: int, numbers: Integers) -> Floats:
        return self._chances.repeat(len(numbers), axis=0)


def banners() -> World:
    return Everyday("clicks", {"red": 0.05, "green": 0.04, "blue": 0.03})


def payments() -> World:
    return Everyday("payments", dict(zip(_ROUTES, _APPROVED[0], strict=True)))


class Cards(Everyday):
    """Payments with a feature. The first route is the best for all but prepaid cards."""

    def __init__(self) -> None:
        super().__init__("cards", dict.fromkeys(_ROUTES, 0.0))
        self.features, self.means = {"card": _CARDS}, None

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        kinds = [{"card": card} for card in _CARDS]
        return Contexts([kinds[card] for card in self._cards(seed, numbers).tolist()])

    def chances(self, seed: int, numbers: Integers) -> Floats:
        return np.asarray(np.array(_APPROVED)[self._cards(seed, numbers)])

    def _cards(self, seed: int, numbers: Numbers) -> Integers:
        return np.searchsorted(np.cumsum(_CARD_SHARES)[:-1], uniform(seed, numbers, 1)[:, 0])


class Baskets(Everyday):
    """Revenue: a sale pays its basket. Most are small, and a few are five times the mean."""

    def __init__(self) -> None:
        super().__init__("baskets", {"red": 0.05, "green": 0.04, "blue": 0.03})
        self.means = (self._chances[0] * _MEAN_BASKET).tolist()

    def odds(
        self, seed: int, numbers: Integers, chosen: Chosen
    ) -> tuple[Floats, float, Floats, float]:
        chance, _, best_chance, _ = super().odds(seed, numbers, chosen)
        return chance, _MEAN_BASKET, best_chance, _MEAN_BASKET

    def play(self, seed: int, numbers: Numbers, chosen: Chosen, switched: Any = None) -> Feedback:
        feedback = super().play(seed, numbers, chosen, switched)
        # The fourth power of a uniform draw has a mean of a fifth.
        size = uniform(seed, numbers, 1)[:, 0] ** 4 / _MEAN_BASKET
        return replace(
            feedback, reward=feedback.reward * size, best_reward=feedback.best_reward * size
        )


class Regulars(Everyday):
    """Two equal arms, and visitors who return. A few click often, and most hardly ever."""

    def __init__(self, visitors: int = 20_000) -> None:
        super().__init__("regulars", {"red": 0.05, "green": 0.05})
        self._visitors = visitors

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        return Contexts(units=[f"visitor-{n}" for n in self._visitor(seed, numbers).tolist()])

    def chances(self, seed: int, numbers: Integers) -> Floats:
        # Habits have a mean of 1. They are drawn at negative numbers, as no round is.
        habit = 10 * uniform(seed, -1 - self._visitor(seed, numbers), 1) ** 9
        return np.asarray(self._chances * habit)

    def _visitor(self, seed: int, numbers: Numbers) -> Integers:
        return (self._visitors * uniform(seed, numbers, 1)[:, 0]).astype(np.int64)
