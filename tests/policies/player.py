"""A model with a clock and a seed, and the installed policies by kind."""

from collections import Counter

import msgspec
import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.policies import ContextualPolicy
from armstream_schemas.experiment_file import parse_experiment
from armstream_schemas.resolve import policy_class
from testkit.policies import fixed_list_policies

POLICIES = fixed_list_policies()
CONTEXTUAL = [name for name in POLICIES if issubclass(policy_class(name), ContextualPolicy)]
PLAIN = [name for name in POLICIES if name not in CONTEXTUAL]
UNIT = {"min": 0, "max": 1}
FEATURES = {"age": UNIT, "device": ["phone", "desktop"]}


def random_contexts(rng, count):
    devices = rng.choice(FEATURES["device"], count).tolist()
    return [
        {"age": age, "device": it}
        for age, it in zip(rng.random(count).tolist(), devices, strict=True)
    ]


class Player:
    def __init__(self, policy, arms="abc", seed=0, **settings):
        self.settings = {"policy": policy, "features": FEATURES, "min_exploration": 0, **settings}
        self.experiment = self._parsed(arms)
        self.model, self.rng, self.now = Model(self.experiment), np.random.default_rng(seed), 0

    def _parsed(self, arms):
        return parse_experiment("x", {**self.settings, **({"arms": list(arms)} if arms else {})})

    def set_arms(self, arms):
        self.experiment = self._parsed(arms)
        self.model.configure(self.experiment)

    def restart(self):
        self.model = Model(self.experiment, self.model.dump())

    def encode(self, contexts):
        return self.model.encode(list(map(msgspec.json.encode, contexts)), self.now)[0]

    def visitors(self, count):
        return self.encode(random_contexts(self.rng, count))

    def probabilities(self, count=200, offered=None):
        """Always for the same visitors."""
        x = self.encode(random_contexts(np.random.default_rng(99), count))
        return self.chances(x, [offered] * count)

    def chances(self, x, offers):
        """With a column for each declared arm, whatever the offers."""
        table, names = (
            self.model.probabilities(Offers(x, offers), self.now),
            self.experiment.arm_names,
        )
        chances = np.zeros((len(x), len(names)))
        for row, offer in enumerate(offers):
            for arm, chance in zip(offer or names, table[row], strict=False):
                if chance:
                    chances[row, names.index(arm)] += chance
        return chances

    def decide(self, x, offered=None):
        draw = self.model.draw(Offers(x, [offered] * len(x)), self.now, self.rng)
        self.model.opened(Counter(draw.arms), self.now)
        return draw

    def close(self, arms, x, rewards, actions=None, **more):
        actions = () if actions is None else actions
        shown = Shown.of(self.experiment, arms, x, rewards, [self.now] * len(arms), actions=actions)
        self.model.closed(shown, **more)

    def teach(self, rates, each):
        """Give each arm `each` outcomes, with clicks spread evenly at its rate."""
        for arm, rate in rates.items():
            clicks = np.diff(np.floor(rate * np.arange(each + 1) + 1e-9))
            self.model.learn(
                Shown.of(
                    self.model.experiment,
                    [arm] * each,
                    self.visitors(each),
                    clicks,
                    [self.now] * each,
                )
            )

    def play(self, chance, rounds, batch=50, contexts=random_contexts, offered=None):
        """A round takes a second. `chance` is by arm, or a function of the arm and the context."""
        played = []
        for _ in range(rounds // batch):
            seen = contexts(self.rng, batch)
            arms = self.decide(x := self.encode(seen), offered).arms
            chances = list(map(chance, arms, seen) if callable(chance) else map(chance.get, arms))
            self.close(arms, x, self.rng.random(batch) < chances)
            self.now += 1_000 * batch
            played += arms
        return played


def share(arm, arms):
    return arms.count(arm) / len(arms)
