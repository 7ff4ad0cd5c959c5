"""KL-UCB."""

import numpy as np

from armstream.policies.arrays import Floats, row_maxima, row_sums
from armstream.policies.base import Evidence, Policy, takes_stacks
from armstream.policies.optimism import shares_in_a_row

_EDGE = 1e-9


class KLUCB(Policy):
    """In round t, play the highest q with `pulls × KL(mean, q) ≤ log t`. Pending pulls count.

    Far tighter than UCB for rare rewards (Garivier and Cappé, 2011).

    >>> from armstream_schemas.experiment_file import parse_experiment
    >>> policy = KLUCB(parse_experiment("x", {"arms": ["a", "b"], "policy": "kl-ucb"}))
    >>> outcomes, clicks = np.array([600.0, 400.0]), np.array([60.0, 60.0])
    >>> policy.shares(Evidence(outcomes, clicks, clicks, np.zeros(2)), picks=1000).round(2)
    array([0., 1.])
    """

    @takes_stacks
    def shares(self, evidence: Evidence, picks: int) -> Floats:
        means, pulls = evidence.means.clip(_EDGE, 1 - 2 * _EDGE), evidence.pulls
        budget = np.log(np.maximum(row_sums(pulls) + picks, 2))
        misses = 1 - means
        entropy = means * np.log(means) + misses * np.log(misses)

        def pulls_to_reach(level: Floats) -> Floats:
            divergence = entropy - means * np.log(level) - misses * np.log(1 - level)
            needed: Floats = budget / np.maximum(divergence, 1e-14)
            return needed

        return shares_in_a_row(pulls_to_reach, pulls, picks, row_maxima(means), 1 - _EDGE)
