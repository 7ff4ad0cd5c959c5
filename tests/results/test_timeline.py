import msgspec
import numpy as np
import pytest

from armstream.formats.stored import pack, unpack
from armstream.formats.updates import Opened, Update
from armstream.results.books.ledger import Ledger
from armstream.results.books.timeline import MOST_POINTS, Timeline
from armstream.results.curves import curves_of
from armstream.results.report import report_of
from armstream.results.results import Results
from armstream_producers.worlds import START_MS, WORLDS
from armstream_schemas import parse_experiment
from benchmarks.estimates.play import Game


def curves(game):
    results = Results(game.experiment, game.snapshot())
    return curves_of(results, report_of("e", results, game.snapshot()))


def test_it_stays_small_and_even_and_a_restart_changes_nothing():
    arms = [f"arm-{number}" for number in range(2_000)]
    experiment, ledger, restarted = parse_experiment("e", {"arms": arms}), Ledger(), Ledger()
    for step in range(1_000):
        pulls = {arms[step]: 5, arms[-step]: 45}
        update = Update("e", "", 0, 0, Opened(START_MS + step * 60_000, pulls, {}))
        ledger.record(update, experiment)
        restarted.record(update, experiment)
        if step % 100 == 3:
            restarted = unpack(pack(restarted), Ledger)
    assert restarted == ledger
    gaps = np.diff([it.time for it in ledger.timeline.points()])
    assert MOST_POINTS // 2 <= len(gaps) < MOST_POINTS
    assert gaps.max() < 1.5 * gaps.min()
    assert len(pack(ledger.timeline)) < 1_600


@pytest.mark.parametrize("world", ["a", "smooth"])
def test_the_regret_curve_follows_the_truth_and_ends_at_the_estimate(world):
    game, truth = Game(WORLDS[world](), 0), {}
    for rounds in range(100, 3_001, 100):
        truth[game.play_to(rounds).ledger.timeline.latest] = game.regret
    found, report = curves(game), game.report()
    assert found.regret[-1] == pytest.approx(report.regret_estimate)
    assert found.regret[0] == 0
    true = np.interp(found.times, list(truth), list(truth.values()))
    assert np.abs(found.regret - true)[1:].max() < 0.5 * game.regret
    assert np.sum(list(found.shares.values()), axis=0) == pytest.approx(1)
    if world == "a":
        ends = found.regret_lower[-1], found.regret_upper[-1]
        assert ends == pytest.approx((report.regret_estimate_lower, report.regret_estimate_upper))


def test_a_ledger_from_before_timelines_opens_with_no_curves_and_then_gains_them():
    game = Game(WORLDS["a"](), 0).play_to(500)
    older = msgspec.msgpack.decode(pack(game.ledger)[1:])
    del older["timeline"]
    game.ledger = msgspec.convert(older, Ledger)
    assert (game.ledger.timeline, curves(game)) == (Timeline(), None)
    assert curves(game.play_to(1_500)).regret[0] > 0
