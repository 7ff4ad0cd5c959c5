"""With batches of one and no floor, three policies are the algorithms of the lecture notes."""

import math

import numpy as np
import pytest

from armstream.model import Offers
from tests.policies.player import UNIT, Player

MEANS = [0.3, 0.6, 0.55, 0.1]


def evenly_among_the_highest(scores):
    best = np.isclose(scores, max(scores), rtol=0, atol=1e-9)
    return best / best.sum()


def algorithm_2(rewards, t, k=11):
    epsilon = min(1, k * len(rewards) / t)
    greedy = evenly_among_the_highest([np.mean(its) for its in rewards])
    return epsilon / len(rewards) + (1 - epsilon) * greedy


def algorithm_3(rewards, t):
    bounds = [np.mean(its) + math.sqrt(2 * math.log(t) / len(its)) for its in rewards]
    return evenly_among_the_highest(bounds)


@pytest.mark.parametrize(
    ("policy", "algorithm"),
    [({"name": "epsilon-greedy", "k": 11}, algorithm_2), ("ucb", algorithm_3)],
)
def test_each_round_has_the_algorithms_probabilities(policy, algorithm):
    player, rewards = Player(policy, "0123", features={}), [[] for _ in MEANS]
    x = player.encode([{}])
    for t in range(1, 600):
        unplayed = [not its for its in rewards]
        expected = evenly_among_the_highest(unplayed) if any(unplayed) else algorithm(rewards, t)
        assert player.model.probabilities(Offers(x), 0)[0] == pytest.approx(expected)
        (arm,) = player.decide(x).arms
        rewards[int(arm)].append(float(player.rng.random() < MEANS[int(arm)]))
        player.close([arm], x, rewards[int(arm)][-1:])


C, L = 0.3, 0.6
TREE = {"name": "ucb-tree", "split": "dyadic", "exploration": C, "lipschitz": L, "noise": 0.5}


class Leaf:
    """Algorithm 4, keeping every point."""

    def __init__(self, low, high, points=()):
        self.low, self.high = np.array(low, float), np.array(high, float)
        self.points = [(point, reward) for point, reward in points if self.holds(point)]
        self.diameter = L * math.dist(low, high)

    def holds(self, point):
        return all(a <= it < b for a, it, b in zip(self.low, point, self.high, strict=False))

    def confidence(self, t):
        return C * math.sqrt(math.log(t) / max(len(self.points), 1))

    def index(self, t):
        mean = np.mean([reward for _, reward in self.points]) if self.points else math.inf
        return mean + self.confidence(t) + self.diameter

    def split(self, t):
        if len(self.points) < 2 or self.confidence(t) >= self.diameter:
            return [self]
        side, top, bottom = (self.high - self.low).argmax(), self.high.copy(), self.low.copy()
        top[side] = bottom[side] = (self.low[side] + self.high[side]) / 2
        halves = Leaf(self.low, top, self.points), Leaf(bottom, self.high, self.points)
        return [leaf for half in halves for leaf in half.split(t)]


def learn(tree, point, reward, t):
    (leaf,) = [it for it in tree if it.holds(point)]
    leaf.points.append((point, reward))
    tree.remove(leaf)
    tree += leaf.split(t)


def test_ucb_tree_over_finite_arms_is_algorithm_4():
    player = Player(TREE, "012", features={"x": UNIT, "y": UNIT})
    trees = [[Leaf([0, 0], [1, 1])] for _ in range(3)]
    for t in range(1, 500):
        x = player.rng.random((1, 2), np.float32)
        indices = [leaf.index(t) for tree in trees for leaf in tree if leaf.holds(x[0])]
        (name,) = player.decide(x).arms
        assert indices[int(name)] == pytest.approx(max(indices))
        reward = float(player.rng.random() < [x[0, 0], x[0, 1], 0.5][int(name)])
        player.close([name], x, [reward])
        learn(trees[int(name)], x[0], reward, t)
    assert min(map(len, trees)) > 8


def test_ucb_tree_over_continuous_arms_is_algorithm_4():
    player = Player(TREE, "", features={"x": UNIT}, actions={"p": UNIT}, baseline={"p": 0})
    tree = [Leaf([0, 0], [1, 1])]
    for t in range(1, 800):
        x = player.rng.random((1, 1), np.float32)
        draw = player.decide(x)
        point = [x[0, 0], draw.actions[0, 0]]
        (played,) = [leaf for leaf in tree if leaf.holds(point)]
        assert played.index(t) == pytest.approx(max(it.index(t) for it in tree if it.holds(x[0])))
        reward = float(player.rng.random() > 2 * abs(point[0] - point[1]))
        player.close([""], x, [reward], actions=draw.actions)
        learn(tree, point, reward, t)
    assert len(tree) > 30
