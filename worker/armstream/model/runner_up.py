"""`goal: winner`: keep traffic on the leader's rivals, so that the comparison with them ends soon.

This is the top-two rule of Russo, "Simple Bayesian algorithms for best arm identification". The
rival that the policy doubts least gets most of it, and that is the hardest one to rule out.
"""

import numpy as np

from armstream.policies.arrays import Floats, Mask

RIVALS_SHARE = 0.2
# Added to every rival's share, so that they divide evenly where the policy gives them nothing.
_EVEN = 1e-9


def with_runner_up(shares: Floats, eligible: Mask) -> Floats:
    """In each row where the leader has rivals, they have at least `RIVALS_SHARE` together.

    >>> shares = np.array([[0.96, 0.03, 0.01], [0.5, 0.3, 0.2]])
    >>> with_runner_up(shares, np.ones((2, 3), bool)).round(2)
    array([[0.8 , 0.15, 0.05],
           [0.5 , 0.3 , 0.2 ]])
    """
    is_leader = np.arange(shares.shape[-1]) == shares.argmax(axis=-1, keepdims=True)
    rivals = (shares + _EVEN) * (eligible & ~is_leader)
    total = rivals.sum(axis=-1, keepdims=True)
    raised = np.where(is_leader, 1 - RIVALS_SHARE, RIVALS_SHARE * rivals / np.maximum(total, _EVEN))
    return np.where((total > 0) & (total < RIVALS_SHARE), raised, shares)
