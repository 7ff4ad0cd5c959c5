"""Which step of a rollout let each unit in."""

import numpy as np

from armstream.decide.holdout import rollout_places
from armstream.policies.arrays import Indices

# Further steps share a cohort with a neighbour. That adds noise but no bias, since every cohort
# holds out the same share.
_MOST_STEPS = 100


def with_step(steps: list[float], rollout: float) -> list[float]:
    """The rollouts below 1 that there have been, in the order in which they were first seen."""
    is_new = 0 < rollout < 1 and rollout not in steps and len(steps) < _MOST_STEPS
    return [*steps, rollout] if is_new else steps


def cohorts_of(unit_marks: Indices, steps: list[float]) -> Indices | int:
    """A unit is in cohort n if the nth step is the highest that leaves it out, or else in 0.

    So the units that a lower rollout puts out come back as a new cohort, and the others stay.

    >>> marks = (np.array([0.1, 0.3, 0.7]) * 2**56).astype(np.intp)
    >>> cohorts_of(marks, [0.5]).tolist(), cohorts_of(marks, [0.5, 0.2]).tolist()
    ([0, 0, 1], [0, 2, 1])
    """
    if not steps:
        return 0
    below = np.searchsorted(sorted(steps), rollout_places(unit_marks), "right")
    return np.append(0, np.argsort(steps) + 1)[below]
