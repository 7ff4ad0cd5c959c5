"""Who chooses among ten arms by a vector."""

import msgspec
import numpy as np
import vowpalwabbit

from armstream.model import Model, Offers, Shown
from armstream_schemas import parse_experiment

ARMS = list("abcdefghij")


class Ours:
    def __init__(self, rng, length, **settings):
        definition = {"arms": ARMS, "features": {"text": {"vector": length}}, **settings}
        self.model, self._rng = Model(parse_experiment("vectors", definition)), rng

    def choose(self, vectors):
        contexts = [msgspec.json.encode({"text": vector}) for vector in vectors.tolist()]
        self._x, _ = self.model.encode(contexts, 0)
        self._arms = self.model.draw(Offers(self._x), 0, self._rng).arms
        return np.array(list(map(ARMS.index, self._arms)))

    def learn(self, rewards):
        times = [0] * len(rewards)
        self.model.learn(Shown.of(self.model.experiment, self._arms, self._x, rewards, times))


class VowpalWabbit:
    """It has a weight for each pair of an arm and a number of the whole vector."""

    def __init__(self, rng, length, options):
        self._vw = vowpalwabbit.Workspace(f"--cb_explore_adf -q ca --quiet {options}")
        self._actions, self._rng = [f"|a {arm}" for arm in ARMS], rng
        self._shared = "shared |c " + " ".join(f"{place}:%.4f" for place in range(length))

    def choose(self, vectors):
        self._texts = [self._shared % tuple(vector) for vector in vectors.tolist()]
        self._odds = np.array([self._vw.predict([text, *self._actions]) for text in self._texts])
        sums = self._odds.cumsum(axis=1)
        self._arms = (sums > self._rng.random((len(sums), 1)) * sums[:, -1:]).argmax(axis=1)
        return self._arms

    def learn(self, rewards):
        for text, odds, arm, reward in zip(
            self._texts, self._odds, self._arms, rewards, strict=True
        ):
            actions = self._actions.copy()
            actions[arm] = f"0:{-reward}:{odds[arm]} {actions[arm]}"
            self._vw.learn([text, *actions])


def regret(player, world, seed, **settings):
    """The pseudo-regret of one pass in a random order, in batches of 25."""
    (vectors, means), rng = world, np.random.default_rng(seed)
    order, playing = rng.permutation(len(means)), player(rng, vectors.shape[1], **settings)
    total = 0.0
    for rows in np.array_split(order, len(order) // 25):
        chosen = means[rows, playing.choose(vectors[rows])]
        playing.learn(1.0 * (rng.random(len(rows)) < chosen))
        total += float((means[rows].max(axis=1) - chosen).sum())
    return total
