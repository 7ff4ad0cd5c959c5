"""Who plays what. A peer with several settings counts with its best on each problem."""

from functools import partial

from armstream_schemas.resolve import policy_class
from benchmarks.regret import peers
from benchmarks.regret.race import Ours


class EvenSplit(peers.Peer):
    def pick(self, rows):
        return self.rng.integers(len(self.arms), size=len(rows))

    def teach(self, rows, arms, rewards):
        pass


def _ours(*policies):
    return {policy: [partial(Ours, policy=policy)] for policy in policies}


def _as_first_released(name):
    untuned = dict.fromkeys(policy_class(name).tuning_options, 0.0)
    return {f"{name} of 0.1.0": [partial(Ours, policy={"name": name, **untuned})]}


CONTEXTUAL_PEERS = {
    "VW SquareCB": [partial(peers.SquareCB)],
    "VW CATS": [
        partial(peers.CATS, actions=8, bandwidth=0.0625, epsilon=0.1),
        partial(peers.CATS, actions=16, bandwidth=0.1, epsilon=0.05),
    ],
    "MABWiser TreeBandit": [partial(peers.TreeBandit), partial(peers.TreeBandit, alpha=0.5)],
    "MABWiser LinUCB": [partial(peers.MABWiserLinUCB)],
    "River LinUCB": [partial(peers.RiverLinUCB)],
}
CONTEXTUAL = _ours("kernel-ucb", "ucb-tree", "linucb") | _as_first_released("kernel-ucb")
PLAIN_PEERS = {
    "VW SquareCB": [partial(peers.SquareCB)],
    "MABWiser Thompson": [partial(peers.MABWiserThompson)],
    "River Thompson": [partial(peers.RiverThompson)],
    "even split": [partial(EvenSplit)],
}
PLAIN = _ours("thompson", "kl-ucb", "ucb", "epsilon-greedy") | _as_first_released("thompson")


def world_for(name, world):
    """Continuous arms for those who can play them, and a grid for the rest. None: it sits out."""
    if name == "VW CATS":
        return None if world.arms else world
    return world if name == "ucb-tree" else world.finite()
