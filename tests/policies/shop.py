"""Plays an OfferModel as the engine does, against rewards that a test gives as a function."""

import json

import numpy as np

from armstream.model.offer_model import Offered, OfferModel
from armstream_schemas import parse_experiment


class Shop:
    """Arms are names, or a mapping from each name to its features."""

    def __init__(self, policy="squarecb", seed=0, **settings):
        self._settings = {"arms": "any", "policy": policy, **settings}
        self.experiment = parse_experiment("e", self._settings)
        self.model, self.rng, self.now = OfferModel(self.experiment), np.random.default_rng(seed), 0

    def change(self, **settings):
        self._settings |= settings
        self.experiment = parse_experiment("e", self._settings)
        self.model.configure(self.experiment)

    def ask(self, arms, contexts=({},)):
        """The first two arguments of the model's `decide`, `probabilities` and `predict`."""
        x, _ = self.model.encode([json.dumps(it).encode() for it in contexts], self.now)
        given = arms if isinstance(arms, dict) else {}
        features = {arm: json.dumps(it).encode() for arm, it in given.items()}
        return x, Offered([list(arms)] * len(x), ["item"] * len(x), [features] * len(x))

    def chances(self, arms, context=None):
        [row] = self.model.probabilities(*self.ask(arms, [context or {}]), self.now)
        return dict(zip(arms, row, strict=True))

    def means(self, arms, context=None):
        [row] = self.model.predict(*self.ask(arms, [context or {}]), self.now)
        return dict(zip(arms, row, strict=True))

    def play(self, arms, rate, contexts=({},) * 100, *, batches=1, size=1.0):
        """A reward of `size` comes with the chance `rate(context, arm, position)`."""
        for _ in range(batches):
            x, offered = self.ask(arms, contexts)
            rankings = self.model.decide(x, offered, self.now, self.rng)
            shown = [[it.arm for it in ranking] for ranking in rankings]
            kept, _ = self.model.with_shown(x, offered._replace(arms=shown), len(shown[0]))
            rows, positions = np.indices(np.shape(shown)).reshape(2, -1)
            names = [arm for ranking in shown for arm in ranking]
            rates = list(map(rate, [contexts[row] for row in rows], names, positions.tolist()))
            self.model.taught(
                names,
                self.model.by_position(kept, rows, positions),
                size * (self.rng.random(len(rates)) < rates),
                [self.now] * len(names),
                items=["item"] * len(names),
                positions=positions.tolist(),
            )

    def teach(self, names, rewards):
        """Outcomes with no features."""
        x = np.full((len(names), self.model.width), np.nan, np.float32)
        rewards, items = np.broadcast_to(rewards, len(names)).astype(float), ["item"] * len(names)
        self.model.taught(names, x, rewards, [self.now] * len(names), items=items)
