"""Thirty products on offer: the choice of one, or a ranking whose lower positions are seen less."""

from collections.abc import Sequence
from functools import lru_cache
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
    luck,
    uniform,
)

_ON_OFFER = 30
_NEW_EVERY = 100  # Rounds. The oldest product makes way.
_BRANDS = ["acme", "bolt", "cedar", "dune", "ember"]
_DEVICES = ["phone", "desktop"]
_DEAREST = 200
_SEEN_BELOW = 0.6  # How often a position is seen, as a share of the one above it.


class _Shelf(World):
    """A click needs its position to be seen. Positions are clicked independently."""

    def play(
        self, seed: int, numbers: Numbers, chosen: Chosen, switched: Sequence[bool] | None = None
    ) -> Feedback:
        numbers = np.asarray(numbers, dtype=np.int64)
        chances = self.chances_in_force(seed, numbers)
        names = np.reshape(chosen, (len(numbers), -1))
        played = self._seen * np.take_along_axis(chances, self.places(numbers, names), axis=1)
        best, (drawn, delay) = self._best(chances), luck(seed, numbers, self.positions)
        clicks = (drawn < played * self.reported(numbers)[:, None]).astype(np.float64)
        return Feedback(
            reward=clicks.sum(axis=1),
            delay=delay,
            mean=played.sum(axis=1),
            best_mean=best.sum(axis=1),
            best_reward=(drawn < best).sum(axis=1, dtype=np.float64),
            by_position=clicks if self.positions > 1 else None,
        )

    def places(self, numbers: Integers, names: Any) -> Integers:
        """The column of `chances` for each name. Raises KeyError for one that is not on offer."""
        return np.array([self.columns(row) for row in names.tolist()])

    def even_regrets(self, seed: int, numbers: Integers) -> Floats:
        chances = self.chances_in_force(seed, numbers)
        return np.asarray(self._best(chances).sum(axis=1) - self._seen.sum() * chances.mean(axis=1))

    @property
    def _seen(self) -> Floats:
        return _SEEN_BELOW ** np.arange(self.positions, dtype=np.float64)

    def _best(self, chances: Floats) -> Floats:
        return self._seen * -np.sort(-chances, axis=1)[:, : self.positions]


class PlainShelf(_Shelf):
    """Three of thirty declared arms, with no features. Each seed has its click rates."""

    positions = 3

    def __init__(self) -> None:
        super().__init__("shelf-plain", [f"sku-{number}" for number in range(_ON_OFFER)])

    def experiment(self, **settings: Any) -> dict[str, Any]:
        return super().experiment(positions=self.positions, **settings)

    def chances(self, seed: int, numbers: Integers) -> Floats:
        return (0.02 + 0.3 * uniform(seed, [-1], _ON_OFFER) ** 2).repeat(len(numbers), axis=0)


class Products(_Shelf):
    """Products that come and go, and bring their features. Each seed has its products and tastes.

    A shopper's budget says whether a high price attracts, and each device has its brands. A part
    of a product's appeal is its own, and no feature tells it.
    """

    def __init__(self, name: str = "products", positions: int = 1) -> None:
        super().__init__(name, [], {"budget": {"min": 0, "max": 1}, "device": _DEVICES})
        self.positions = positions

    def experiment(self, **settings: Any) -> dict[str, Any]:
        return {
            "arms": "any",
            "features": self.features,
            "arm_features": {
                "price": {"min": 0, "max": _DEAREST},
                "stars": {"min": 1, "max": 5},
                "brand": _BRANDS,
            },
            "positions": self.positions,
            **settings,
        }

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        offers = [_offer(seed, first) for first in (np.asarray(numbers) // _NEW_EVERY).tolist()]
        budgets, devices = (column.tolist() for column in _shoppers(seed, numbers))
        return Contexts(
            [{"budget": b, "device": _DEVICES[d]} for b, d in zip(budgets, devices, strict=True)],
            arms=[list(offer) for offer in offers],
            arm_features=offers,
        )

    def chances(self, seed: int, numbers: Integers) -> Floats:
        firsts, rows = np.unique(numbers // _NEW_EVERY, return_inverse=True)
        price, stars, brand, own = _products(seed, firsts[:, None] + np.arange(_ON_OFFER))
        budget, device = _shoppers(seed, numbers)
        tastes = uniform(seed, [-1], len(_DEVICES) * len(_BRANDS)).reshape(len(_DEVICES), -1)
        appeal = (
            6 * (budget[:, None] - 0.5) * (price[rows] / _DEAREST - 0.5)
            + 0.25 * (stars[rows] - 3)
            + 1.5 * (tastes[device[:, None], brand[rows]] - 0.5)
            + own[rows]
        )
        return np.asarray(1 / (1 + np.exp(2.2 - appeal)))

    def places(self, numbers: Integers, names: Any) -> Integers:
        firsts = (numbers // _NEW_EVERY).tolist()
        rows = zip(map(_places, firsts), names.tolist(), strict=True)
        return np.array([[places[name] for name in row] for places, row in rows])


def _shoppers(seed: int, numbers: Numbers) -> tuple[Floats, Integers]:
    budget, device = uniform(seed, numbers, 2).T
    return budget.round(2), (device * len(_DEVICES)).astype(np.int64)


def _products(seed: int, products: Integers) -> tuple[Floats, Floats, Integers, Floats]:
    """Price, stars, brand and own appeal. They are drawn at negative numbers, as no round is."""
    price, stars, brand, own = uniform(seed, -2 - products.ravel(), 4).T.reshape(4, *products.shape)
    return (
        (price * _DEAREST).round(),
        (1 + 4 * stars).round(1),
        (brand * len(_BRANDS)).astype(np.int64),
        own - 0.5,
    )


@lru_cache(maxsize=64)
def _places(first: int) -> dict[str, int]:
    return {f"sku-{first + place}": place for place in range(_ON_OFFER)}


@lru_cache(maxsize=64)
def _offer(seed: int, first: int) -> dict[str, dict[str, Any]]:
    prices, stars, brands, _ = (it.tolist() for it in _products(seed, first + np.arange(_ON_OFFER)))
    return {
        name: {"price": prices[place], "stars": stars[place], "brand": _BRANDS[brands[place]]}
        for name, place in _places(first).items()
    }
