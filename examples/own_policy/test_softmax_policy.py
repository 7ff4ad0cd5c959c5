"""Install this folder first, so that an experiment can name the policy."""

import numpy as np
from softmax_policy import Softmax

from armstream.policies import Evidence
from armstream_producers import Client

EXPERIMENT = {"arms": ["a", "b"], "policy": {"name": "softmax", "sharpness": 2}}


def test_it_starts_even_and_then_favours_the_higher_mean():
    bandit = Client.offline({"headline": EXPERIMENT})
    assert bandit.decide("headline").probability == 0.5

    policy, clicks = Softmax(bandit.state().experiments["headline"]), np.array([10.0, 30.0])
    evidence = Evidence(np.full(2, 100.0), total=clicks, squares=clicks, pending=np.zeros(2))
    assert policy.shares(evidence, picks=1).round(2).tolist() == [0.02, 0.98]
