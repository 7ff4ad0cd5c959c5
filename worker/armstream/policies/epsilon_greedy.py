"""ε-greedy."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from armstream.policies.arrays import Floats
from armstream.policies.base import Evidence, Policy
from armstream.policies.ties import best_of


class EpsilonGreedy(Policy):
    """In round t, play at random with chance min(1, km/t), and else the best of the m means.

    Algorithm 2 of Rudin, Tracà and Wang, "Introduction to Stochastic Multi-Armed Bandits".

    >>> from armstream_schemas.experiment_file import parse_experiment
    >>> settings = {"arms": ["a", "b"], "policy": "epsilon-greedy"}
    >>> policy = EpsilonGreedy(parse_experiment("x", settings))
    >>> outcomes, clicks = np.array([600.0, 400.0]), np.array([60.0, 60.0])
    >>> policy.shares(Evidence(outcomes, clicks, clicks, np.zeros(2)), picks=1000).round(2)
    array([0.07, 0.93])
    """

    class Options(Policy.Options):
        k: Annotated[float, Meta(gt=0, le=1e12)] = 100.0

    def shares(self, evidence: Evidence, picks: int) -> Floats:
        arms = len(evidence.outcomes)
        rounds = evidence.pulls.sum() + np.arange(1, picks + 1)
        epsilon = float(np.minimum(1, self.options.k * arms / rounds).sum()) / picks
        return epsilon / arms + (1 - epsilon) * best_of(evidence.means)
