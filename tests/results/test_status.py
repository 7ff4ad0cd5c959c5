import pytest

from armstream.cli.commands.status_show import show
from armstream.formats.experiments import lineage_of
from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack
from armstream.formats.updates import Opened, Update
from armstream.model import Model
from armstream.results.books.ledger import Ledger
from armstream.results.status import status_of
from armstream_producers.worlds import START_MS, WORLDS
from armstream_schemas import parse_experiment
from benchmarks.estimates.play import Game, outcomes


def status(experiment, model, ledger, lineage=None):
    lineage = lineage or lineage_of(experiment)
    snapshot = Snapshot(lineage, 7, START_MS, 0, {}, model.dump(), pack(ledger))
    return status_of("e", experiment, snapshot, START_MS)


def test_join_health_has_counts_and_delays_against_the_window(capsys):
    experiment = parse_experiment("e", {"arms": ["a", "b"], "reward": {"window": "10s"}})
    closed = outcomes(
        "a" * 100 + "b" * 50,
        [1.0] * 100 + [0.0] * 50,
        statuses=["rewarded"] * 100 + ["defaulted"] * 50,
        delays=[*range(0, 10_000, 100), *[None] * 50],
    )
    opened, ledger = Opened(0, {"a": 150, "b": 50}, {}), Ledger()
    news = Update(
        "e", "", 0, 0, opened, closed=closed, dead_letters={"unmatched": 3}, time=START_MS
    )
    ledger.record(news, experiment)
    found = status(experiment, Model(experiment), ledger)

    join = found.join
    assert (join.rewarded, join.defaulted, join.pending, join.unmatched) == (100, 50, 50, 3)
    assert join.delay_ms == pytest.approx({"p50": 4_900, "p90": 8_900, "p99": 9_800}, rel=0.1)
    arms = [(arm.share, arm.mean_reward, arm.chance_best) for arm in found.arms]
    assert arms == [(0.75, 1, None), (0.25, 0, None)]
    show(found, START_MS)
    assert "window may be too short. It is 10s, and 19 of the last 99" in capsys.readouterr().out


def test_a_snapshot_from_before_a_reset_is_not_shown(capsys):
    game = Game(WORLDS["a"](), 0).play_to(100)
    found = status(game.experiment, game.model, game.ledger, lineage="earlier")
    assert (found.decisions, found.updated, found.regret.estimate) == (0, None, None)
    show(found, START_MS)
    assert "no worker has learned anything yet" in capsys.readouterr().out


@pytest.mark.parametrize("world", ["smooth", "price"])
def test_a_tree_shows_its_splits(world, capsys):
    game = Game(WORLDS[world](), 0, policy="ucb-tree").play_to(3_000)
    found = status(game.experiment, game.model, game.ledger)
    show(found, START_MS)
    assert found.splits[0] in capsys.readouterr().out
    assert sum(arm.best_for or 0 for arm in found.arms) == pytest.approx(int(world == "smooth"))


def test_an_arm_that_is_out_of_date_cannot_be_best_and_names_stay_text(capsys):
    arms = ["[red]a\x1b[2J", {"name": "past", "until": "2020-01-01"}]
    experiment = parse_experiment("e", {"arms": arms})
    found = status(experiment, Model(experiment), Ledger())
    assert [(arm.eligible, arm.chance_best) for arm in found.arms] == [(True, None), (False, None)]
    show(found, START_MS)
    assert "[red]a\\x1b[2J" in capsys.readouterr().out
