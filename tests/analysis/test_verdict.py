import numpy as np
import pytest
from msgspec.structs import replace

from armstream.analysis.status import status_of
from armstream.analysis.verdict import verdict_of
from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack
from armstream.stats.arm_totals import ArmTotals
from armstream.stats.ledger import Ledger
from armstream.stats.lift import Lift
from armstream_schemas import parse_experiment
from armstream_schemas.stored_experiment import lineage_of

EXPERIMENT = parse_experiment("e", {"arms": ["a", "b"], "holdout": 0.1})


def status(count, clicks):
    arms = {
        name: ArmTotals(count, count, it, last=2 * count, count=count, total=it, squares=it)
        for name, it in zip("ab", map(float, clicks), strict=True)
    }
    ledger = pack(Ledger(arms, decisions=2 * count))
    return status_of("e", EXPERIMENT, Snapshot(lineage_of(EXPERIMENT), 1, 1, 0, {}, b"", ledger), 1)


@pytest.mark.parametrize(
    ("lift", "sentence"),
    [
        (Lift(0.75, 0.4, 1.1, 10.75, 10, 9, 9), "earns 3.9 to 11% more than"),
        (Lift(-2, -3, -1, 8, 10, 9, 9), "earns 10 to 30% less than"),
        (Lift(2, 1, 3, 1, -1, 9, 9), "earns 1 to 3 more for each decision than"),
        (Lift(2, -1, 5, 12, 10, 9, 9), "Too early to tell"),
        (Lift(2, None, None, 12, 10, 9, 9), "Too early to tell"),
    ],
)
def test_a_lift_is_claimed_only_when_its_interval_leaves_out_zero(lift, sentence):
    assert sentence in verdict_of(replace(status(100, [50, 50]), lift=lift), EXPERIMENT).sentence


def test_an_arm_is_named_when_it_is_clearly_best_but_not_after_a_lucky_start():
    assert verdict_of(status(500, [50, 100]), EXPERIMENT).sentence.startswith("“b” is very likely")
    assert verdict_of(status(10, [0, 10]), EXPERIMENT).sentence == "Too early to tell."


def test_equal_arms_are_seldom_told_apart_by_someone_who_keeps_looking():
    runs = np.random.default_rng(0).binomial(500, 0.1, (30, 10, 2)).cumsum(axis=1)
    misled = sum(
        any(
            verdict_of(status(500 * look, clicks), EXPERIMENT).tone != "open"
            for look, clicks in enumerate(run, 1)
        )
        for run in runs
    )
    assert misled <= 3
