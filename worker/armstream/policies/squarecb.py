"""One regression over the features of contexts and arms, with inverse-gap weighting."""

from collections.abc import Callable

import numpy as np

from armstream.policies.arrays import Floats, Mask
from armstream.policies.offers import OfferPolicy, Offers, Shown


class SquareCB(OfferPolicy):
    """Each arm's chance falls with the gap to the best estimate (Foster and Rakhlin, 2020)."""

    stored = ("names", "rounds")

    def __init__(self, experiment):  # type: ignore[no-untyped-def]
        super().__init__(experiment)
        self.names: dict[str, list[float]] = {}
        self.rounds = 0

    def divider(self, offers: Offers, now: int) -> Callable[[Mask], Floats]:
        scores = self.predict(offers, now)

        def divide(left: Mask) -> Floats:
            masked = np.where(left, scores, -np.inf)
            gaps = np.where(left, masked.max(axis=1, keepdims=True) - scores, 0)
            weights: Floats = left / (1 + 10 * np.sqrt(self.rounds) * gaps)
            shares: Floats = weights / weights.sum(axis=1, keepdims=True)
            return shares

        return divide

    def predict(self, offers: Offers, now: int) -> Floats:
        means = np.zeros(offers.real.shape)
        sums = [self.names.get(arm, [0, 0]) for arms in offers.arms for arm in arms]
        means[offers.real] = [(total + 1) / (count + 2) for count, total in sums]
        return means

    def learn(self, shown: Shown) -> None:
        self.rounds += len(shown.arms)
        for arm, reward in zip(shown.arms, shown.rewards.tolist(), strict=True):
            count, total = self.names.get(arm, [0, 0])
            self.names[arm] = [count + 1, total + reward]
