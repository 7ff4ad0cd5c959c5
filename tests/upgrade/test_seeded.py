"""Given the same seed and the same rewards, every policy decides as it did when it was recorded."""

import pytest

from tests.upgrade.seeded import CASES, play, recorded


@pytest.mark.parametrize("case", CASES)
def test_seeded_decisions_are_as_recorded(case):
    for (arms, numbers), expected in zip(play(case), recorded()[case], strict=True):
        assert [arms, numbers] == [expected[0], pytest.approx(expected[1], abs=1e-3)]
