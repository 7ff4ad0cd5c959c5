"""What people are told of the changes that were noticed."""

import re

import pytest

from armstream.cli.commands.status_show import show
from armstream.engine.learn import trainer
from armstream.results.status import status_of
from armstream_producers.worlds import Means
from benchmarks.moving.play import Game

ROUNDS = 24_000


def game_with(change, **settings):
    """The change begins at 03:20. An outage ends at 03:25, and a dead feed at 03:40."""
    world = Means([0.97, 0.8, 0.7]).moving(change, ROUNDS)
    return Game(world, seed=0, batch=60, late=0, min_exploration=0.1, **settings)


def status(game, later=0):
    return status_of("game", game.experiment, game.snapshot(), game.now + later)


def causes(status):
    return [problem.cause for problem in status.problems]


def test_an_outage_is_told_in_words_and_is_a_problem_while_it_lasts(capsys):
    game = game_with("outage").play_to(12_240)
    [problem] = status(game).problems
    assert problem.what == "arm-0 fell from 97% to 0 at 03:20 UTC, and gets only probes"
    after = status(game.play_to(14_000))
    show(after, game.now)
    assert re.search(
        r"changes +arm-0 fell .* it came back at 03:2[56] UTC", capsys.readouterr().out
    )
    assert not after.problems


def test_a_fall_is_in_the_users_units_and_stops_being_a_problem_after_a_day():
    world = Means([0.9, 0.7, 0.3]).moving("fall", 8_000)
    game = Game(world, 0, 100, min_exploration=0.2, reward={"range": [0, 2]})
    [change] = status(game.play_to(8_000)).changes
    assert (change.before, change.after) == pytest.approx((0.9, 0.3), abs=0.1)
    assert causes(status(game)) == ["arm_fell"]
    assert causes(status(game, later=2 * 86_400_000)) == []


def test_a_silent_feed_is_a_problem():
    silent = status(game_with("dead-feed").play_to(12_600))
    assert causes(silent) == ["silent_feed"]
    assert silent.changes[0].words.startswith("Nothing has earned a reward since 03:20 UTC")


def test_news_of_a_change_does_not_wait_for_the_turn_of_a_large_model(monkeypatch):
    monkeypatch.setattr(trainer, "_SNAPSHOT_BYTES_PER_MS", 1)
    game = game_with("outage").play_to(11_940)
    published = game.snapshot().time
    assert game.play_to(12_000).trainer.due > published + 3_000
    assert game.play_to(12_060).trainer.due == published + trainer.SNAPSHOT_MS
