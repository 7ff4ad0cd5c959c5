"""Worlds with shoppers, in which a sale pays what the chosen arm asks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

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

Demand = Literal["mixed", "alike", "unrelated"]

# As shares of a product's list price, which comes first and so is the baseline.
_PRICES = {"list": 1.0, "lowest": 0.6, "low": 0.8, "high": 1.25, "highest": 1.5}
_CROWD, _CROWD_ROUNDS = 60, 600
# The share of the orders with each coupon that are sent back.
_REFUNDED = np.array([0.2, 0.2, 0.46, 0.3])


class _Revenue(World):
    def prizes(self, seed: int, numbers: Integers) -> Floats:
        """What a sale pays with each arm in each round: (rounds, arms)."""
        raise NotImplementedError

    def steady_means(self, seed: int, numbers: Integers) -> Floats:
        return self.chances(seed, numbers) * self.prizes(seed, numbers)

    def odds(
        self, seed: int, numbers: Integers, chosen: Chosen
    ) -> tuple[Floats, Floats, Floats, Floats]:
        chances, prizes = self.chances_in_force(seed, numbers), self.prizes(seed, numbers)
        rows = np.arange(len(numbers))
        played, best = (rows, np.array(self.columns(chosen))), (rows, (chances * prizes).argmax(1))
        return chances[played], prizes[played], chances[best], prizes[best]

    def even_regrets(self, seed: int, numbers: Integers) -> Floats:
        means = self.chances_in_force(seed, numbers) * self.prizes(seed, numbers)
        return np.asarray(means.max(axis=1) - means.mean(axis=1))


class Prices(_Revenue):
    """Products with Zipf traffic, each an item with the same five prices for arms.

    Demand falls with the price, at a pace that is `mixed` among the products or `alike`. With
    `unrelated`, one product's best price says nothing of another's. Each seed has its products.
    """

    rounds = 100_000

    def __init__(self, demand: Demand = "mixed", products: int = 20_000) -> None:
        super().__init__("prices" if demand == "mixed" else f"prices-{demand}", list(_PRICES))
        self._demand = demand
        traffic = np.cumsum(1 / np.arange(1, products + 1))
        self._traffic = traffic / traffic[-1]

    def experiment(self, **settings: Any) -> dict[str, Any]:
        return super().experiment(per_item=True, **settings)

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        crowd = np.asarray(numbers) // _CROWD_ROUNDS
        shoppers = _CROWD * (crowd + uniform(seed, numbers, 2)[:, 1])
        return Contexts(
            units=_shoppers(shoppers),
            items=[f"sku-{product}" for product in self.products(seed, numbers).tolist()],
        )

    def products(self, seed: int, numbers: Numbers) -> Integers:
        """The product of each round. The busiest is 0."""
        return np.searchsorted(self._traffic, uniform(seed, numbers, 1)[:, 0])

    def chances(self, seed: int, numbers: Integers) -> Floats:
        return _shop(seed, self._demand, len(self._traffic))[0][self.products(seed, numbers)]

    def prizes(self, seed: int, numbers: Integers) -> Floats:
        return _shop(seed, self._demand, len(self._traffic))[1][self.products(seed, numbers)]


@lru_cache(maxsize=4)
def _shop(seed: int, demand: Demand, products: int) -> tuple[Floats, Floats]:
    """The chance of a sale, and what it pays, for each product and price."""
    rng, prices = np.random.default_rng([seed, 5]), np.array(list(_PRICES.values()))
    at_list = 0.06 * rng.lognormal(0, 0.5, (products, 1))
    prizes = rng.uniform(0.2, 1, (products, 1)) * prices / prices.max()
    if demand == "unrelated":
        change = rng.lognormal(0, 0.3, (products, len(prices))) / prices
    else:
        elasticity = 1.6 * rng.lognormal(0, 0.6 if demand == "mixed" else 0.1, (products, 1))
        change = np.exp(elasticity * (1 - prices))
    return np.minimum(at_list * change, 0.9), prizes


class Coupon(_Revenue):
    """A larger coupon sells more and leaves less. An order names its shopper, and no decision."""

    rounds = 20_000
    delay = 500

    def __init__(self, shoppers: int = 2_000) -> None:
        super().__init__("coupon", ["none", "5-off", "10-off", "20-off"])
        self._shoppers = shoppers

    def experiment(self, **settings: Any) -> dict[str, Any]:
        reward = {"by_unit": "last", **settings.pop("reward", {})}
        return super().experiment(reward=reward, **settings)

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        return Contexts(units=_shoppers(self._shoppers * uniform(seed, numbers, 1)[:, 0]))

    def chances(self, seed: int, numbers: Integers) -> Floats:
        return np.tile([0.10, 0.15, 0.26, 0.30], (len(numbers), 1))

    def prizes(self, seed: int, numbers: Integers) -> Floats:
        return np.tile([1.0, 0.85, 0.7, 0.4], (len(numbers), 1))


class Margin(Coupon):
    """The coupons, told as metrics: an order has its revenue, its discount and perhaps a refund.

    The reward is revenue less discount. The coupon that earns most also brings the most refunds.
    """

    def __init__(self) -> None:
        super().__init__()
        self.name = "margin"

    def experiment(self, **settings: Any) -> dict[str, Any]:
        metrics = {
            "revenue": {"weight": 1},
            "discount": {"weight": -1, "better": "lower"},
            "refund": {"better": "lower"},
        }
        reward = {"range": [0, 1], "combine": "sum", **settings.pop("reward", {})}
        return super().experiment(reward=reward, **{"metrics": metrics, **settings})

    def play(
        self, seed: int, numbers: Numbers, chosen: Chosen, switched: Sequence[bool] | None = None
    ) -> Feedback:
        feedback = super().play(seed, numbers, chosen, switched)
        revenue = (feedback.reward > 0).astype(float)
        is_refunded = uniform(seed, numbers, 2)[:, 1] < _REFUNDED[self.columns(chosen)]
        metrics = {
            "revenue": revenue,
            "discount": revenue - feedback.reward,
            "refund": revenue * is_refunded,
        }
        return replace(feedback, metrics=metrics)


def _shoppers(numbers: Floats) -> list[str]:
    return [f"shopper-{number}" for number in numbers.astype(np.int64).tolist()]
