import numpy as np
import pytest

from armstream.offline.simulation.credit import Credit
from armstream_schemas.experiment import RewardSettings


@pytest.mark.parametrize(
    ("settings", "window", "expected"),
    [
        ({"by_unit": "last"}, 10, [0, 0, 0.25, 0]),
        ({"by_unit": "last", "combine": "sum"}, 10, [0, 0, 0.75, 0]),
        ({"by_unit": "first", "combine": "max"}, 10, [0.5, 0, 0, 0]),
        ({"by_unit": "first"}, 2, [0, 0, 0.25, 0]),
        ({"by_unit": "last"}, 0, [0, 0, 0, 0]),
    ],
)
def test_a_reward_goes_to_an_earlier_decision_whose_window_covers_it(settings, window, expected):
    credit = Credit(RewardSettings(**settings), window)
    first = credit.open(0, ["ann", "bob"], np.array([0.5, 0]), np.array([2.9, 0]))
    credit.advance_to(2)
    second = credit.open(2, ["ann", "ann"], np.array([0.25, 0]), np.array([0.5, 0]))
    credit.advance_to(4)
    assert [*first, *second] == expected
