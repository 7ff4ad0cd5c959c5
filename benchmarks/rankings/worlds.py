"""Shops whose arms come and go. The defaults were tuned on TUNING, and are reported on REPORTED."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

ARMS = 30
# How much of the first position's reward each position gives.
POSITION_EFFECTS = np.array([1, 0.6, 0.4])
_NUMBER = {"min": -3, "max": 3}


class Batch(NamedTuple):
    """Contexts that are decided from one model. All offer the same arms."""

    contexts: list[dict]
    arms: dict[str, dict]
    # By context and arm: the chance of a reward in the first position.
    chances: np.ndarray


@dataclass(frozen=True)
class World:
    """Effects are standard deviations of log odds. A side is (numbers, *sizes of categories)."""

    contexts: tuple = (8,)
    arms: tuple = (8,)
    rate: float = 0.25
    of_features: float = 0.4
    of_crosses: float = 0.8
    of_names: float = 0.15
    of_names_by_context: float = 0.0
    revenue: bool = False
    missing: float = 0.0
    rounds: int = 6_000
    batch: int = 200
    # After each batch, so many arms make way for new ones.
    churn: int = 2

    def definition(self):
        sides = {"features": _declare(self.contexts), "arm_features": _declare(self.arms)}
        return {"arms": "any", **sides, "reward": {"range": [0, 20 if self.revenue else 1]}}

    def batches(self, rng):
        count = self.rounds // self.batch
        features, chances = self._stock(rng, ARMS + count * self.churn)
        live = np.arange(ARMS)
        for turn in range(count):
            contexts, rates = chances(live)
            yield Batch(contexts, {f"sku{arm}": features[arm] for arm in live}, rates)
            leaving = rng.choice(ARMS, self.churn, replace=False)
            live[leaving] = ARMS + turn * self.churn + np.arange(self.churn)

    def rewards(self, rng, chances):
        """Their means are the chances, nearly: a rare purchase is above the declared range."""
        clicks = 1.0 * (rng.random(chances.shape) < chances)
        return clicks * rng.lognormal(-0.32, 0.8, chances.shape) if self.revenue else clicks

    def _stock(self, rng, count):
        features, a = _draw(rng, self.arms, count, self.missing)
        width = _draw(rng, self.contexts, 1, 0)[1].shape[1]
        slopes = a @ rng.normal(0, self.of_crosses, (a.shape[1], width))
        slopes += rng.normal(0, self.of_names_by_context, (count, width)) + rng.normal(
            0, 0.3, width
        )
        odds = a @ rng.normal(0, self.of_features, a.shape[1]) + rng.normal(0, self.of_names, count)
        odds += np.log(self.rate / (1 - self.rate))

        def chances(live):
            contexts, x = _draw(rng, self.contexts, self.batch, self.missing)
            return contexts, 1 / (1 + np.exp(-odds[live] - x @ slopes[live].T))

        return features, chances


@dataclass(frozen=True)
class Digits(World):
    """Contexts and arms are scikit-learn's images, and a context likes arms of its own digit."""

    def _stock(self, rng, count):
        images, digits = _digits(self.arms[0])
        stock = rng.choice(len(images), count)

        def chances(live):
            drawn = rng.choice(len(images), self.batch)
            alike = digits[drawn, None] == digits[stock[live]]
            return [images[it] for it in drawn], np.where(alike, 0.7, 0.1)

        return [images[it] for it in stock], chances


@dataclass(frozen=True)
class Topics(World):
    """Contexts and arms are embeddings around six topics, and a context likes its own topic."""

    def _stock(self, rng, count):
        names = list(_declare(self.arms))
        centres = rng.normal(0, 0.8, (6, len(names)))

        def embed(topics):
            points = (centres[topics] + rng.normal(0, 0.5, (len(topics), len(names)))).round(2)
            return [dict(zip(names, it, strict=True)) for it in points.tolist()]

        stock = rng.choice(6, count)

        def chances(live):
            drawn = rng.choice(6, self.batch)
            return embed(drawn), np.where(drawn[:, None] == stock[live], 0.5, 0.05)

        return embed(stock), chances


@cache
def _digits(components):
    from sklearn.datasets import load_digits
    from sklearn.decomposition import PCA

    pixels, digits = load_digits(return_X_y=True)
    scores = PCA(components, svd_solver="full").fit_transform(pixels)
    rows = (3 * scores / np.abs(scores).max()).round(2).tolist()
    return [{f"n{i}": value for i, value in enumerate(row)} for row in rows], digits


def _declare(side):
    numbers, *sizes = side
    categories = {f"c{i}": [f"v{it}" for it in range(size)] for i, size in enumerate(sizes)}
    return {f"n{i}": _NUMBER for i in range(numbers)} | categories


def _draw(rng, side, count, missing):
    """Features as an application sends them, and as vectors of about unit length."""
    numbers, *sizes = side
    parts = [rng.normal(size=(count, numbers)).round(2)]
    columns = parts[0].T.tolist()
    for size in sizes:
        shares = 1 / np.arange(1, size + 1)
        values = rng.choice(size, count, p=shares / shares.sum())
        columns.append([f"v{it}" for it in values])
        parts.append(np.eye(size)[values])
    names, given = list(_declare(side)), rng.random((count, len(columns))) >= missing
    rows = [
        {name: column[row] for name, column, it in zip(names, columns, mask, strict=True) if it}
        for row, mask in enumerate(given.tolist())
    ]
    return rows, np.hstack(parts) / np.sqrt(len(names) or 1)


REPORTED = {
    "bilinear": World(),
    "names dominate": World(of_features=0.15, of_crosses=0.15, of_names=0.8),
    "categories": World(contexts=(0, 3, 5, 8), arms=(0, 4, 6, 12)),
    "digit images": Digits(contexts=(16,), arms=(16,)),
}
_SHOP = {"contexts": (2, 3), "arms": (1, 5), "of_crosses": 0.5, "of_names": 0.3}
_NO_FEATURES = {"arms": (0,), "of_names": 0.4, "churn": 0}
TUNING = {
    "small shop": World(**_SHOP, missing=0.2),
    "rare clicks": World(**_SHOP, rate=0.01, rounds=40_000, batch=1_000, churn=1),
    "revenue": World(**_SHOP, rate=0.05, revenue=True, rounds=20_000, batch=500, churn=1),
    "slow rewards": World(**_SHOP, rounds=16_000, batch=2_000, churn=6),
    "no context": World(contexts=(0,), arms=(3, 6), of_features=0.6, of_names=0.4),
    "names by context": World(contexts=(2, 3), **_NO_FEATURES, of_names_by_context=0.8),
    "names alone": World(contexts=(0,), **_NO_FEATURES),
    "many columns": World(contexts=(6, 2, 3, 4, 5, 7, 12), arms=(2, 8, 64), rounds=10_000),
    "topics": Topics(contexts=(12,), arms=(12,)),
}
