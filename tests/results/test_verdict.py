import numpy as np
import pytest
from msgspec.structs import replace

from armstream.cli.commands.status_show import show
from armstream.formats.experiments import lineage_of
from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack
from armstream.results.books.arm_totals import ArmTotals
from armstream.results.books.ledger import Ledger
from armstream.results.books.lift import Lift
from armstream.results.lift_words import lift_words
from armstream.results.status import status_of
from armstream.results.verdict import verdict_of
from armstream_schemas import parse_experiment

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


def test_a_lift_always_has_its_unit_and_status_gives_both(capsys):
    relative = Lift(-2, -3, -1, 8, 10, 9, 9)
    assert lift_words(relative) == "-30% to -10%"
    assert lift_words(Lift(2, 1, 3, 1, -1, 9, 9)) == "+1 to +3 per decision"
    show(replace(status(100, [50, 50]), lift=relative), 1)
    assert "-2 (-3 to -1) per decision, or -30% to -10%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("chances", "said", "printed"),
    [
        ((0.012, 0.988), "best arm is 98%", "98%"),
        ((0, 1), "very likely", ">99%"),
        ((None, 1), "the only eligible arm", ">99%"),
    ],
)
def test_a_chance_is_never_rounded_up(chances, said, printed, capsys):
    it = status(100, [50, 50])
    it.arms[0].chance_best, it.arms[1].chance_best = chances
    assert said in str(verdict_of(it, EXPERIMENT))
    show(it, 1)
    assert printed in capsys.readouterr().out


def test_no_arm_is_called_the_best_where_each_context_brings_its_own():
    verdict = verdict_of(status(500, [50, 100]), parse_experiment("e", {"arms": "any"}))
    assert verdict.tone == "open"
    assert "each context brings its own arms" in verdict.details[0]
