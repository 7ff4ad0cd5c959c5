"""Plays a model as the engine does, against rewards that a test gives as a function."""

import json

import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.model.features import split_positions
from armstream_schemas import Placement, parse_experiment


class Shop:
    """Arms are names, or a mapping from each name to its features."""

    def __init__(self, policy="squarecb", seed=0, **settings):
        self._settings = {"arms": "any", "policy": policy, **settings}
        self.experiment = parse_experiment("e", self._settings)
        self.model, self.rng, self.now = Model(self.experiment), np.random.default_rng(seed), 0

    def change(self, **settings):
        self._settings |= settings
        self.experiment = parse_experiment("e", self._settings)
        self.model.configure(self.experiment)

    def ask(self, arms, contexts=({},)):
        """The same offer in each of some contexts."""
        x, _ = self.model.encode([json.dumps(context).encode() for context in contexts], self.now)
        given = arms if isinstance(arms, dict) else {}
        features = {arm: json.dumps(own).encode() for arm, own in given.items()}
        return Offers(x, [list(arms)] * len(x), ["item"] * len(x), [features] * len(x))

    def rank(self, offers, rng=None):
        """A ranking for each context, also where it has one position."""
        picks = self.model.draw(offers, self.now, rng or self.rng)
        return picks.rankings or [[Placement(*pick)] for pick in zip(*picks[:2], strict=True)]

    def chances(self, arms, context=None, crowd=0):
        [row] = self.model.probabilities(self.ask(arms, [context or {}]), self.now, crowd).tolist()
        return dict(zip(arms, row, strict=True))

    def means(self, arms, context=None):
        [row] = self.model.predict(self.ask(arms, [context or {}]), self.now).tolist()
        return dict(zip(arms, row, strict=True))

    def play(self, arms, rate, contexts=({},) * 100, *, batches=1, size=1.0):
        """A reward of `size` comes with the chance `rate(context, arm, position)`."""
        for _ in range(batches):
            offers = self.ask(arms, contexts)
            shown = [[placed.arm for placed in ranking] for ranking in self.rank(offers)]
            kept, _ = self.model.with_arm_features(offers._replace(arms=shown), len(shown[0]))
            rows, positions = np.indices(np.shape(shown)).reshape(2, -1)
            names = [arm for ranking in shown for arm in ranking]
            rates = list(map(rate, [contexts[row] for row in rows], names, positions.tolist()))
            outcomes = Shown.of(
                self.experiment,
                names,
                split_positions(kept, rows, positions, self.experiment),
                size * (self.rng.random(len(rates)) < rates),
                [self.now] * len(names),
                items=["item"] * len(names),
                positions=positions,
            )
            self.model.learn(outcomes)

    def teach(self, names, rewards):
        """Outcomes with no features."""
        x = np.full(
            (len(names), len(self.experiment.features) + len(self.experiment.arm_features)),
            np.nan,
            np.float32,
        )
        rewards, items = np.broadcast_to(rewards, len(names)).astype(float), ["item"] * len(names)
        self.model.learn(
            Shown.of(self.model.experiment, names, x, rewards, [self.now] * len(names), items=items)
        )
