"""Lets any policy learn from rankings, by taking each position's effect out of its rewards."""

import numpy as np

from armstream.policies.arrays import Floats
from armstream.policies.crosses.scale import Scale
from armstream.policies.exposure import without_factors
from armstream.policies.items.rows import arm_ids
from armstream.policies.offers import Shown
from armstream_schemas import Experiment


def as_if_first(shown: Shown, expected: Floats, scale: Scale, experiment: Experiment) -> Shown:
    """The outcomes as if all were from the first position, where `expected` are their means.

    A position multiplies an arm's mean reward by its effect, which `scale` learns here.
    """
    # The effect multiplies the reward as the user counts it, so the place of its zero matters.
    zero = experiment.reward.scaled(0)
    gains = shown._replace(rewards=shown.rewards - zero)
    effects = scale.observe(gains, arm_ids(shown.arms), expected - zero, shown.weights)
    rewards, weights = without_factors(gains.rewards + zero * effects, effects, expected)
    positions = np.zeros_like(shown.positions)
    return shown._replace(rewards=rewards, weights=shown.weights * weights, positions=positions)
