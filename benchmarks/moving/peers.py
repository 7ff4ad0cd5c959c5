"""Noticing change, against other libraries' ways to forget, each at its best setting in hindsight.

It needs the `regret` extra.
"""

from collections import deque
from functools import partial
from itertools import product

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from river import bandit, proba, stats
from vowpalwabbit import Workspace

from armstream_producers.worlds import pick_world
from benchmarks.moving.play import Game

ROUNDS, BATCH, SEEDS = 40_000, 50, 2


class River:
    def __init__(self, make, arms, seed):
        self._policy, self._arms = make(seed), arms

    def choose(self, count):
        return [self._policy.pull(self._arms) for _ in range(count)]

    def learn(self, arms, rewards):
        for arm, reward in zip(arms, rewards, strict=True):
            self._policy.update(arm, reward)


def river_window(window, seed):
    return bandit.ThompsonSampling(_RollingBeta(window), seed=seed)


def river_fading(epsilon, fading, seed):
    return bandit.EpsilonGreedy(epsilon, reward_obj=stats.EWMean(fading), seed=seed)


class _RollingBeta(proba.Beta):
    """River's Thompson sampling over each arm's last outcomes."""

    def __init__(self, window, seed=None):
        super().__init__(seed=seed)
        self.window, self._outcomes = window, deque()

    def update(self, x):
        super().update(x)
        self._outcomes.append(x)
        if len(self._outcomes) > self.window:
            self.revert(self._outcomes.popleft())


class MabwiserWindow:
    """It cannot forget, so Thompson sampling is fitted again on the last outcomes."""

    def __init__(self, window, arms, seed):
        self._bandit = MAB(arms, LearningPolicy.ThompsonSampling(), seed=seed)
        self._window, self._arms, self._rewards = window, np.array(arms), np.ones(len(arms))
        self._bandit.fit(self._arms, self._rewards)

    def choose(self, count):
        return self._bandit.predict(np.zeros((count, 1)))

    def learn(self, arms, rewards):
        self._arms = np.append(self._arms, arms)[-self._window :]
        self._rewards = np.append(self._rewards, rewards)[-self._window :]
        self._bandit.fit(self._arms, self._rewards)


class Vowpal:
    """A learning rate that does not decay forgets the past."""

    def __init__(self, options, arms, seed):
        self._workspace = Workspace(f"--cb_explore_adf --sgd --power_t 0 {options} --quiet")
        self._arms, self._rng, self._chances = arms, np.random.default_rng(seed), deque()
        self._lines = [f"| arm={arm}" for arm in arms]

    def choose(self, count):
        chances = np.array(self._workspace.predict(self._lines))
        self._chances.append(chances / chances.sum())
        return self._rng.choice(self._arms, count, p=self._chances[-1]).tolist()

    def learn(self, arms, rewards):
        chances = self._chances.popleft()
        for place, reward in zip(map(self._arms.index, arms), rewards, strict=True):
            lines = list(self._lines)
            lines[place] = f"0:{-reward}:{chances[place]} {lines[place]}"
            self._workspace.learn(lines)


PEERS = {
    "River": {
        **{f"window {n}": partial(River, partial(river_window, n)) for n in (300, 3_000)},
        **{
            f"epsilon {epsilon}, fading {fading}": partial(
                River, partial(river_fading, epsilon, fading)
            )
            for epsilon, fading in [(0.03, 0.01), (0.1, 0.003)]
        },
    },
    "MABWiser": {f"window {n}": partial(MabwiserWindow, n) for n in (1_000, 3_000, 10_000)},
    "Vowpal Wabbit": {
        options: partial(Vowpal, options)
        for options in ("--epsilon 0.05 -l 0.01", "--epsilon 0.05 -l 0.002", "--squarecb -l 0.01")
    },
}


def race(changes=("fall", "outage")):
    yield "| Change | Player | Its best setting | Regret | Ours ÷ that |"
    for change in changes:
        world = pick_world(world="payments").moving(change, ROUNDS)
        games = (Game(world, seed, BATCH, ledger=False) for seed in range(SEEDS))
        ours = np.mean([game.play_to(ROUNDS).regret for game in games])
        yield f"| {change} | armstream | | {ours:,.0f} | |"
        for peer, settings in PEERS.items():
            regrets = dict.fromkeys(settings, 0.0)
            for (name, make), seed in product(settings.items(), range(SEEDS)):
                regrets[name] += _regret(make(world.arms, seed), world, seed) / SEEDS
            best, regret = min(regrets.items(), key=lambda tried: tried[1])
            yield f"| {change} | {peer} | {best} | {regret:,.0f} | {ours / regret:.2f} |"


def _regret(player, world, seed):
    """Outcomes come one batch late, as they do in a `Game`."""
    regret, late = 0.0, None
    for start in range(0, ROUNDS, BATCH):
        arms = player.choose(BATCH)
        feedback = world.play(seed, np.arange(start, start + BATCH), arms)
        regret += float((feedback.best_mean - feedback.mean).sum())
        if late:
            player.learn(*late)
        late = arms, feedback.reward.tolist()
    return regret
