"""A model of any shape with a clock and a seed, and the installed policies by kind."""

from collections import Counter
from itertools import chain

import msgspec
import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.policies import ContextualPolicy
from armstream_schemas import Placement, parse_experiment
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
        {"age": age, "device": device}
        for age, device in zip(rng.random(count).tolist(), devices, strict=True)
    ]


class Player:
    """Plays a model as the engine does. All contexts are of one item.

    With `any_arms` the experiment has `arms: any`, and contexts offer `arms`. An offer is a list of
    names, or a mapping from each name to its features.
    """

    def __init__(self, policy, arms="abc", seed=0, any_arms=False, **settings):
        self.settings = {"policy": policy, "features": FEATURES, "min_exploration": 0, **settings}
        self._any_arms, self.experiment = any_arms, None
        self.rng, self.now, self.round_ms = np.random.default_rng(seed), 0, 1_000
        self.set_arms(arms)

    def set_arms(self, arms, **settings):
        """Change the arms, and perhaps other settings, and keep the model."""
        self.settings |= settings
        declared = {"arms": "any" if self._any_arms else list(arms)} if arms else {}
        is_new, self.experiment = (
            not self.experiment,
            parse_experiment("x", self.settings | declared),
        )
        self.arms = self.experiment.arm_names or list(arms or ())
        if is_new:
            self.model = Model(self.experiment)
        else:
            self.model.configure(self.experiment)

    def restart(self):
        self.model = Model(self.experiment, self.model.dump())

    def encode(self, contexts):
        return self.model.encode(list(map(msgspec.json.encode, contexts)), self.now)[0]

    def visitors(self, count):
        return self.encode(random_contexts(self.rng, count))

    def ask(self, x, offered=None):
        """The same offer in each context. By default it is all the arms."""
        described = offered if isinstance(offered, dict) else {}
        features = {arm: msgspec.json.encode(own) for arm, own in described.items()}
        arms = list(offered) if offered else self.arms if self._any_arms else None
        return Offers(x, [arms] * len(x), ["item"] * len(x), [features] * len(x))

    def ask_each(self, x, offers):
        every = self.arms if self._any_arms else None
        return self.ask(x)._replace(arms=[offer or every for offer in offers])

    def probabilities(self, count=200, offered=None):
        """Always for the same visitors."""
        x = self.encode(random_contexts(np.random.default_rng(99), count))
        return self.chances(x, [offered] * count)

    def chances(self, x, offers):
        """With a column for each of the player's arms, whatever the offers."""
        table = self.model.probabilities(self.ask_each(x, offers), self.now)
        chances = np.zeros((len(x), len(self.arms)))
        kinds = [tuple(offer or self.arms) for offer in offers]
        for kind in set(kinds):
            rows = np.flatnonzero([other == kind for other in kinds])
            for arm, column in zip(kind, table[rows].T, strict=False):
                if column.any():
                    chances[rows, self.arms.index(arm)] += column
        return chances

    def means(self, x):
        return self.model.predict(self.ask(x), self.now)

    def chances_of(self, offered, context=None):
        """For one context, by arm."""
        [row] = self.model.probabilities(self.ask(self.encode([context]), offered), self.now)
        return dict(zip(offered, row.tolist(), strict=True))

    def means_of(self, offered, context=None):
        [row] = self.model.predict(self.ask(self.encode([context]), offered), self.now)
        return dict(zip(offered, row.tolist(), strict=True))

    def rank(self, offers, rng=None, crowd=0):
        """A ranking for each context, also where it has one position. No pull is counted."""
        picks = self.model.draw(offers, self.now, rng or self.rng, crowd)
        firsts = zip(picks.arms, picks.probabilities, strict=True)
        return picks.rankings or [[Placement(*first)] for first in firsts]

    def decide(self, x, offered=None):
        picks = self.model.draw(self.ask(x, offered), self.now, self.rng)
        self.model.opened(Counter(chain(*placed(picks))), self.now)
        return picks

    def outcomes(self, arms, x, rewards, **more):
        """Arms whose features `x` does not end with have none."""
        width = len(self.experiment.features) + len(self.experiment.arm_features)
        if x.shape[1] < width:
            x = np.hstack([x, np.full((len(x), width - x.shape[1]), np.nan, np.float32)])
        times, items = [self.now] * len(x), ["item"] * len(x)
        return Shown.of(self.experiment, arms, x, rewards, times, items=items, **more)

    def close(self, arms, x, rewards, actions=None, sizes=(), **more):
        actions = () if actions is None else actions
        self.model.closed(self.outcomes(arms, x, rewards, actions=actions, sizes=sizes), **more)

    def teach(self, rates, each):
        """Give each arm `each` outcomes, with clicks spread evenly at its rate."""
        for arm, rate in rates.items():
            clicks = np.diff(np.floor(rate * np.arange(each + 1) + 1e-9))
            self.model.learn(self.outcomes([arm] * each, self.visitors(each), clicks))

    def tell(self, arms, rewards):
        """Outcomes with no features."""
        x = np.empty((len(arms), 0), np.float32)
        self.model.learn(self.outcomes(arms, x, np.broadcast_to(rewards, len(arms))))

    def play(self, chance, rounds, batch=50, contexts=random_contexts, offered=None, size=1):
        """Returns the arms of the first position. A round takes `round_ms`.

        `chance` is by arm, or a function of the arm and the context. The nth position has an nth of
        it, and a reward has the `size`. `contexts` is a list to repeat, or draws some.
        """
        played = []
        for _ in range(rounds // batch):
            seen = contexts(self.rng, batch) if callable(contexts) else (contexts * batch)[:batch]
            shown = placed(picks := self.decide(x := self.encode(seen), offered))
            rows, positions = np.divmod(np.arange(batch * len(shown[0])), len(shown[0]))
            arms = list(chain(*shown))
            own = [seen[row] for row in rows.tolist()]
            chances = list(map(chance, arms, own) if callable(chance) else map(chance.get, arms))
            rewards = size * (self.rng.random(len(arms)) < chances / (1 + positions))
            if self.experiment.arm_features:
                offers = self.ask(x, offered)._replace(arms=shown)
                x, _ = self.model.with_arm_features(offers, len(shown[0]))
            self.close(arms, x, rewards, sizes=list(map(len, picks.rankings)))
            self.now += self.round_ms * batch
            played += picks.arms
        return played


def placed(picks):
    """The arms of each decision, from the top."""
    rankings = [[place.arm for place in ranking] for ranking in picks.rankings]
    return rankings or [[arm] for arm in picks.arms]


def share(arm, arms):
    return arms.count(arm) / len(arms)
