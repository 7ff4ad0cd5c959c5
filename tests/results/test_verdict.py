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
from armstream.results.results import Results
from armstream.results.status import status_of
from armstream.results.verdict import verdict_of
from armstream_schemas import parse_experiment

EXPERIMENT = parse_experiment("e", {"arms": ["a", "b"], "holdout": 0.1})


def results(count, clicks, experiment=EXPERIMENT):
    arms = {
        name: ArmTotals(count, count, it, last=2 * count, count=count, total=it, squares=it)
        for name, it in zip("ab", map(float, clicks), strict=True)
    }
    ledger = pack(Ledger(arms, decisions=2 * count))
    return Results(experiment, Snapshot(lineage_of(experiment), 1, 1, 0, {}, b"", ledger))


def status():
    return status_of("e", EXPERIMENT, None, 1)


@pytest.mark.parametrize(
    ("lift", "sentence"),
    [
        (Lift(0.75, 0.4, 1.1, 10.75, 10, 9, 9), "earns 3.9 to 11% more than"),
        (Lift(-2, -3, -1, 8, 10, 9, 9), "earns 10 to 30% less than"),
        (Lift(2, 1, 3, 1, -1, 9, 9), "earns 1 to 3 more for each decision than"),
        (Lift(2, -1, 5, 12, 10, 9, 9), "Too early to tell"),
        (Lift(2, 1, 3, 12, 10, 9, 9, "sizes", 0.5), "is in doubt"),
        (
            Lift(2, 1, 3, 12, 10, 9, 9, unclipped=Lift(-2, -3, -1, 8, 10, 9, 9), doubt="clipping"),
            "is in doubt",
        ),
        (Lift(2, None, None, 12, 10, 9, 9), "Too early to tell"),
    ],
)
def test_a_lift_is_claimed_only_when_its_interval_leaves_out_zero(lift, sentence):
    found = results(100, [50, 50])
    found.lift = lift
    assert sentence in verdict_of(found, 1).sentence


def test_a_lift_always_has_its_unit_and_status_gives_both(capsys):
    relative = Lift(-2, -3, -1, 8, 10, 9, 9)
    assert lift_words(relative) == "-30% to -10%"
    assert lift_words(Lift(2, 1, 3, 1, -1, 9, 9)) == "+1 to +3 per decision"
    show(replace(status(), lift=relative), 1)
    assert "-2 (-3 to -1) per decision, or -30% to -10%" in capsys.readouterr().out


@pytest.mark.parametrize(("chances", "printed"), [((0.012, 0.988), "98%"), ((0, 1), ">99%")])
def test_a_chance_is_never_rounded_up(chances, printed, capsys):
    found = status()
    found.arms[0].chance_best, found.arms[1].chance_best = chances
    show(found, 1)
    assert printed in capsys.readouterr().out


def test_one_eligible_arm_is_not_said_to_have_beaten_any():
    verdict = verdict_of(results(9, [1, 9], parse_experiment("e", {"arms": ["a"]})), 1)
    assert verdict.sentence == "“a” is the only eligible arm."


def test_no_arm_is_called_the_best_where_each_context_brings_its_own():
    verdict = verdict_of(results(500, [50, 100], parse_experiment("e", {"arms": "any"})), 1)
    assert verdict.tone == "open"
    assert "each context brings its own arms" in verdict.details[0]
