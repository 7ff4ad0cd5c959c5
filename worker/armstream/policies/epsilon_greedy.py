"""ε-greedy."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from armstream.policies.arrays import Floats, row_sums
from armstream.policies.base import Evidence, Policy, takes_stacks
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

    @takes_stacks
    def shares(self, evidence: Evidence, picks: int) -> Floats:
        arms, played = evidence.outcomes.shape[-1], row_sums(evidence.pulls)
        # The mean of min(1, km/t) over the next rounds, with an integral for the sum of 1/t.
        scale = self.options.k * arms
        random = np.minimum(np.maximum(np.floor(scale - played), 0), picks)
        first = np.minimum(picks - random, 1) / (played + random + 1)
        rest = np.log((played + picks + 0.5) / (played + np.minimum(random + 1, picks) + 0.5))
        epsilon = np.minimum((random + scale * (first + rest)) / picks, 1)
        shares: Floats = epsilon / arms + (1 - epsilon) * best_of(evidence.means)
        return shares
