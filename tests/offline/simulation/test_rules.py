"""The simulator keeps to the limits and shares of its options."""

import pytest

from armstream.offline.simulation.race import Settings, Simulation
from armstream_producers.worlds import pick_world
from armstream_schemas import ArmstreamError


def play(**options):
    return Simulation([pick_world(world="margin")], None, Settings(rounds=6_000, **options)).play()


def test_a_limit_and_a_share_are_kept():
    free, bound = play(), play(at_most=["discount=0.03"], min_share=["5-off=0.1"])
    assert free.metrics["discount"] > 0.06
    assert bound.limits["discount"] == pytest.approx(bound.metrics["discount"] / 0.03)
    assert 0.8 < bound.limits["discount"] < 1.1
    assert bound.shares["5-off"] > 0.09


def test_a_total_is_kept():
    assert 0.5 < play(at_most=["discount=18/10m"]).limits["discount"] < 1.05


def test_a_name_that_the_world_lacks_is_refused():
    with pytest.raises(ArmstreamError, match="declares are: revenue, discount, refund"):
        play(at_most=["cost=1"])
