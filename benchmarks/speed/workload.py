"""The input that every contestant gets, and the experiments that armstream runs on it."""

from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

NAME = "offer"
FEATURES = {
    "age": {"min": 16, "max": 90},
    "visits": {"min": 0, "max": 200},
    "basket": {"min": 0, "max": 500},
    "hour": {"min": 0, "max": 23},
    "tenure": {"min": 0, "max": 3650},
    "score": {"min": 0, "max": 1},
    "device": ["phone", "tablet", "desktop"],
    "source": ["search", "email", "social", "direct"],
}
METRICS = {"revenue": {"weight": 1}, "cost": {"weight": -1}, "refund": {"better": "lower"}}
_VISITORS = 20_000


class Wave(NamedTuple):
    """Rounds, one column a field. `features` is JSON, and so are any `offers` and `metrics`."""

    ids: list[bytes]
    experiments: list[bytes]
    features: list[bytes]
    rewards: list[int]
    offers: list[bytes] | None = None
    metrics: list[bytes] | None = None

    def context(self, at):
        fields = self.ids[at], self.experiments[at], self.features[at]
        offer = b',"arms":' + self.offers[at] if self.offers else b""
        return b'{"id":"%s","experiment":"%s","features":%s%s}' % (*fields, offer)

    def reward(self, at):
        fields = self.ids[at], self.experiments[at], self.rewards[at]
        metrics = b',"metrics":' + self.metrics[at] if self.metrics else b""
        return b'{"id":"%s","experiment":"%s","reward":%d%s}' % (*fields, metrics)

    @property
    def size(self):
        return len(self.ids)


def arm_names(count=10):
    return [f"arm-{number}" for number in range(count)]


def experiment(policy="thompson", *, arms=10, window="1s", features=False, metrics=False, **reward):
    """An experiment as its file would spell it. What is not named here keeps its default."""
    return {
        "arms": arm_names(arms),
        "policy": policy,
        # The peers copy all features to their outcomes too, and the audit looks for them.
        "keep_features": "all",
        "features": FEATURES if features else {},
        "reward": {"window": window, **reward},
    } | ({"metrics": METRICS, "reward": {"window": window, "range": [0, 1]}} if metrics else {})


def make_wave(seed, size, experiments=(NAME,)):
    """Rounds with UUID ids, dealt evenly to the experiments.

    A reward depends on the features, so that a tree has reason to split. It cannot depend on the
    arm, because it is made before any contestant has chosen one.
    """
    rng = np.random.default_rng(seed)
    features, chances = _visitors()
    digits = rng.bytes(16 * size).hex().encode()
    ids = [_uuid(digits[at : at + 32]) for at in range(0, len(digits), 32)]
    who = rng.integers(_VISITORS, size=size)
    names = [name.encode() for name in experiments]
    return Wave(
        ids,
        (names * (size // len(names) + 1))[:size],
        [features[at] for at in who.tolist()],
        (rng.random(size) < chances[who]).astype(int).tolist(),
    )


def with_offers(wave, arms, each):
    """The wave, with each context offering its own few of the arms."""
    picks = np.random.default_rng(0).random((wave.size, len(arms))).argsort()[:, :each]
    return wave._replace(offers=list(map(msgspec.json.encode, np.array(arms)[picks].tolist())))


def with_metrics(wave):
    """The wave, with three metrics on each reward. The two that have weights cancel out."""
    prices = (np.random.default_rng(0).integers(400, size=wave.size) / 4).tolist()
    rows = ({"revenue": price, "cost": price, "refund": int(price < 2)} for price in prices)
    return wave._replace(metrics=list(map(msgspec.json.encode, rows)))


def _uuid(digits):
    return b"-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


@cache
def _visitors():
    """Features as JSON, and the chance of a reward that goes with them."""
    rng = np.random.default_rng(0)
    columns = {}
    for name, kind in FEATURES.items():
        if isinstance(kind, list):
            columns[name] = rng.choice(kind, _VISITORS)
        elif name in ("basket", "score"):
            columns[name] = rng.uniform(kind["min"], kind["max"], _VISITORS).round(2)
        else:
            columns[name] = rng.integers(kind["min"], kind["max"], _VISITORS, endpoint=True)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    features = [msgspec.json.encode(dict(zip(columns, row, strict=True))) for row in rows]
    waviness = np.sin(columns["age"] / 10 + columns["basket"] / 100)
    return features, 0.2 + 0.3 * columns["score"] + 0.15 * waviness
