from itertools import count

import pytest
from msgspec.structs import replace

from armstream.results.report import report
from armstream.results.report_cache import ESTIMATE_SECONDS, ReportCache
from armstream_producers.worlds import WORLDS
from benchmarks.estimates.play import Game


@pytest.fixture
def reports():
    """Its clock leaves time for two estimates in a scrape."""
    return ReportCache(count(step=0.4 * ESTIMATE_SECONDS).__next__)


@pytest.fixture
def game():
    return Game(WORLDS["a"](), 0).play_to(200)


def scrape(reports, experiment, snapshot, names="abc"):
    return reports.scrape(dict.fromkeys(names, (experiment, snapshot)))


def test_totals_are_always_current_and_estimates_take_turns(reports, game):
    estimates, seen = [], []
    for rounds in 200, 400, 600:
        snapshot = game.play_to(rounds).snapshot()
        found = scrape(reports, game.experiment, snapshot)
        assert [sum(arm.pulls for arm in it.arms) for it in found] == [rounds] * 3
        estimates.append(game.report().regret_estimate)
        seen.append([it.regret_estimate for it in found])
    first, second, third = estimates
    assert len(set(estimates)) == 3
    assert seen == [[first, first, None], [second, first, second], [third, third, second]]


def test_unchanged_experiments_leave_the_time_to_the_others(reports, game):
    for _ in range(3):
        found = scrape(reports, game.experiment, game.snapshot(), "abcdef")
    assert found == [report(name, game.experiment, game.snapshot()) for name in "abcdef"]


def test_no_estimate_outlives_a_reset(reports, game):
    for _ in range(2):
        scrape(reports, game.experiment, game.snapshot())
    fresh = replace(Game(WORLDS["a"](), 0).snapshot(), lineage="later")
    assert [it.regret_estimate for it in scrape(reports, game.experiment, fresh)] == [None] * 3


def test_a_changed_experiment_shows_before_its_next_snapshot(reports, game):
    scrape(reports, game.experiment, game.snapshot(), "a")
    grown = replace(game.experiment, arms=["new", *game.experiment.arms])
    [found] = scrape(reports, grown, game.snapshot(), "a")
    assert found.arms[0].name == "new"
