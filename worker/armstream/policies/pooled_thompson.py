"""Thompson sampling for each item."""

from collections.abc import Callable

import numpy as np

from armstream.policies.arrays import Floats, Mask
from armstream.policies.offers import OfferPolicy, Offers, Shown
from armstream.policies.thompson import chance_of_best


class PooledThompson(OfferPolicy):
    stored = ("items",)

    def __init__(self, experiment):  # type: ignore[no-untyped-def]
        super().__init__(experiment)
        self.items: dict[str, dict[str, list[float]]] = {}

    def divider(self, offers: Offers, now: int) -> Callable[[Mask], Floats]:
        wins, losses = self._posterior(offers)

        def divide(left: Mask) -> Floats:
            chances = left * chance_of_best(np.where(left, wins, 1), np.where(left, losses, 1e9))
            shares: Floats = chances / chances.sum(axis=1, keepdims=True)
            return shares

        return divide

    def predict(self, offers: Offers, now: int) -> Floats:
        wins, losses = self._posterior(offers)
        return wins / (wins + losses)

    def learn(self, shown: Shown) -> None:
        for item, arm, reward in zip(shown.items, shown.arms, shown.rewards.tolist(), strict=True):
            sums = self.items.setdefault(item, {}).setdefault(arm, [0.0, 0.0])
            sums[0] += reward
            sums[1] += 1 - reward

    def _posterior(self, offers: Offers) -> tuple[Floats, Floats]:
        sums = np.ones((*offers.real.shape, 2))
        sums[offers.real] += [
            self.items.get(item, {}).get(arm, [0, 0])
            for item, arms in zip(offers.items, offers.arms, strict=True)
            for arm in arms
        ]
        return sums[..., 0], sums[..., 1]
