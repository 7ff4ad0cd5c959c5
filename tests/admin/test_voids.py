"""How voided periods add up, and what becomes of them as an experiment changes."""

import pytest

from armstream.admin.changes import plan_change
from armstream.admin.export import definition_of
from armstream.admin.voids import period_of, with_void, without_void
from armstream_schemas import ArmstreamError, limits, parse_experiment

PLAIN = parse_experiment("e", {"arms": ["a", "b"]})


def test_a_period_holds_its_first_moment_and_not_its_last():
    voided = with_void(PLAIN, period_of(10, 20, "a"))
    assert [voided.is_void(time, ["b", "a"]) for time in (9, 10, 19, 20)] == [0, 1, 1, 0]
    assert not voided.is_void(15, ["b"])


def test_what_is_void_already_changes_nothing():
    voided = with_void(with_void(PLAIN, period_of(10, 20)), period_of(20, 30))
    assert with_void(voided, period_of(15, 25, "a")) is voided
    assert len(with_void(voided, period_of(15, 31)).voided) == 3


def test_an_undo_brings_back_just_its_own_period():
    voided = with_void(PLAIN, period_of(10, 40))
    assert without_void(voided, period_of(20, 30)).voided == [period_of(10, 20), period_of(30, 40)]
    assert without_void(voided, period_of(40, 50)) is voided
    with pytest.raises(ArmstreamError, match="void for every arm"):
        without_void(voided, period_of(10, 40, "a"))


@pytest.mark.parametrize("reset", [False, True])
def test_a_file_does_not_undo_a_void(reset):
    voided = with_void(PLAIN, period_of(10, 20))
    assert plan_change("e", voided, PLAIN, reset=reset, new_epoch=2).experiment.voided


def test_an_export_carries_the_periods_to_a_new_deployment():
    voided = with_void(PLAIN, period_of(10, 20, "a"))
    exported = parse_experiment("e", definition_of(voided))
    assert (
        plan_change("e", None, exported, reset=False, new_epoch=2).experiment.voided
        == voided.voided
    )
    assert plan_change("e", voided, exported, reset=False, new_epoch=2).action == "unchanged"


def test_the_periods_are_limited():
    experiment = PLAIN
    for start in range(limits.VOIDED_PERIODS):
        experiment = with_void(experiment, period_of(start, start + 1))
    with pytest.raises(ArmstreamError, match="at most 200 voided periods"):
        with_void(experiment, period_of(500, 501))
