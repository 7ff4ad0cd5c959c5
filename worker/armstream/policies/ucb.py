"""UCB."""

import numpy as np

from armstream.policies.arrays import TINY, Floats, row_maxima, row_sums
from armstream.policies.base import Evidence, Policy, takes_stacks
from armstream.policies.optimism import shares_in_a_row
from armstream.policies.ties import best_of


class UCB(Policy):
    """In round t, play the highest `mean + sqrt(2 log t / pulls)`. Pending pulls count.

    Algorithm 3 of Rudin, Tracà and Wang, "Introduction to Stochastic Multi-Armed Bandits".

    >>> from armstream_schemas.experiment_file import parse_experiment
    >>> policy = UCB(parse_experiment("x", {"arms": ["a", "b"], "policy": "ucb"}))
    >>> outcomes, clicks = np.array([600.0, 400.0]), np.array([60.0, 60.0])
    >>> policy.shares(Evidence(outcomes, clicks, clicks, np.zeros(2)), picks=1000).round(2)
    array([0.03, 0.97])
    """

    @takes_stacks
    def shares(self, evidence: Evidence, picks: int) -> Floats:
        means, pulls = evidence.means, np.maximum(evidence.pulls, 1e-3)
        budget = 2 * np.log(np.maximum(row_sums(pulls) + picks, 2))
        bounds = means + np.sqrt(budget / pulls)
        if picks == 1:
            return best_of(bounds)
        return shares_in_a_row(
            lambda level: budget / np.maximum(level - means, TINY) ** 2,
            pulls,
            picks,
            row_maxima(means),
            row_maxima(bounds) + 1e-6,
        )
