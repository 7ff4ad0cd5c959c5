"""Worlds whose best arm depends on features that are uniform on [0, 1]."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from armstream_producers.worlds.base import (
    Chosen,
    Contexts,
    Floats,
    Integers,
    Numbers,
    World,
    numbered,
    uniform,
)

_PRICES = np.linspace(0.05, 0.95, 10)
_PRICE_SPREAD = 0.07


class _Uniform(World):
    def __init__(self, name: str, arms: Sequence[str], features: int) -> None:
        super().__init__(name, arms, {f"x{i}": {"min": 0, "max": 1} for i in range(features)})

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        rows = self.x(seed, numbers).tolist()
        return Contexts([dict(zip(self.features, row, strict=True)) for row in rows])

    def x(self, seed: int, numbers: Numbers) -> Floats:
        """The features as a matrix, rounded so that their JSON is short."""
        return uniform(seed, numbers, len(self.features)).round(4)


class Smooth(_Uniform):
    """Five arms, each a wave across the first two features. Any others do not matter."""

    def __init__(self, name: str = "smooth", features: int = 2) -> None:
        super().__init__(name, numbered(5), features)

    def chances(self, seed: int, numbers: Integers) -> Floats:
        k = np.arange(len(self.arms))
        along = self.x(seed, numbers)[:, :2] @ np.array([np.cos(1.3 * k), np.sin(1.3 * k)])
        return np.asarray(0.5 + 0.4 * np.sin(2 * np.pi * along + 1.7 * k))


class Linear(_Uniform):
    """Ten arms, linear in eight features. Each seed has its own weights."""

    def __init__(self) -> None:
        super().__init__("linear", numbered(10), 8)

    def chances(self, seed: int, numbers: Integers) -> Floats:
        weights = _weights(seed, len(self.features), len(self.arms))
        return 0.5 + (self.x(seed, numbers) - 0.5) @ weights


@lru_cache(maxsize=16)
def _weights(seed: int, features: int, arms: int) -> Floats:
    weights = np.random.default_rng([seed, 1]).normal(size=(features, arms))
    return np.asarray(weights / np.abs(weights).sum(axis=0))


class Price(_Uniform):
    """One continuous action. A sale pays the price, and the feature says what a buyer will bear."""

    def __init__(self, name: str = "price", arms: Sequence[str] = ()) -> None:
        super().__init__(name, arms, 1)

    def experiment(self, **settings: Any) -> dict[str, Any]:
        if self.arms:
            return super().experiment(**settings)
        return {
            "actions": {"price": {"min": 0, "max": 1}},
            "features": self.features,
            "baseline": {"price": 0.5},
            **settings,
        }

    def odds(
        self, seed: int, numbers: Integers, chosen: Chosen
    ) -> tuple[Floats, Floats, Floats, Floats]:
        bearable = 0.25 + 0.6 * self.x(seed, numbers)[:, 0]
        # A grid's arms are named by their price, so this reads names and actions alike.
        price = np.asarray(chosen, dtype=np.float64).reshape(len(numbers))
        best = self.best_price(bearable)
        return _sale(price, bearable), price, _sale(best, bearable), best

    def best_price(self, bearable: Floats) -> Floats:
        # Revenue peaks at spread × (1 + w), where w + log w = level. Newton's method finds w.
        w = level = bearable / _PRICE_SPREAD - 1
        for _ in range(4):
            w = w * (1 + level - np.log(w)) / (1 + w)
        return _PRICE_SPREAD * (1 + w)

    def finite(self) -> World:
        """Ten prices, with regret still counted from the best of all prices."""
        if self.arms:
            return self
        grid = Price("price, on a grid", _price_names())
        return grid.moving(self.change.kind, self.rounds) if self.change else grid


class PriceGrid(Price):
    """Ten prices as finite arms, with regret counted from the best of the ten."""

    def __init__(self) -> None:
        super().__init__("price-grid", _price_names())

    def best_price(self, bearable: Floats) -> Floats:
        revenue = _PRICES * _sale(_PRICES, bearable[:, None])
        return np.asarray(_PRICES[revenue.argmax(axis=1)].round(2))


def _price_names() -> list[str]:
    return [f"{price:.2f}" for price in _PRICES]


def _sale(price: Floats, bearable: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp((price - bearable) / _PRICE_SPREAD)))
