"""The rule for a winner, on outcomes whose probabilities the test sets itself."""

import numpy as np
import pytest
from msgspec.structs import replace

from armstream.formats.experiments import lineage_of
from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import ID_BUCKETS, Update
from armstream.results.books.ledger import Ledger
from armstream.results.overview import overview_of
from armstream.results.results import Results
from armstream.results.standings import standings_of
from armstream.results.status import status_of
from armstream_schemas import parse_experiment
from armstream_schemas.experiment import Conclusion
from benchmarks.estimates.play import outcomes
from benchmarks.estimates.winner import first_claims

ROWS = 2_000


class Traffic:
    def __init__(self, arms="ab", seed=0, **settings):
        self.experiment = parse_experiment("e", {"arms": list(arms), **settings})
        self.ledger, self.rng = Ledger(), np.random.default_rng(seed)

    def send(self, chances, rates, rows=ROWS, reason="policy", points=None, sizes=1.0, **fields):
        """`chances` and `rates` have a column for each arm, and may have a row for each context."""
        shape, each = (rows, len(self.experiment.arms)), np.arange(rows)
        chances, rates = np.broadcast_to(chances, shape), np.broadcast_to(rates, shape)
        points = self.rng.random(rows) if points is None else points
        drawn = (chances.cumsum(axis=1) > points[:, None]).argmax(axis=1)
        closed = outcomes(
            np.array(self.experiment.arm_names)[drawn].tolist(),
            (
                np.broadcast_to(sizes, shape)[each, drawn]
                * (self.rng.random(rows) < rates[each, drawn])
            ).tolist(),
            reasons=[reason] * rows,
            probabilities=chances[each, drawn].astype("<f4").tobytes(),
            id_buckets=(each % ID_BUCKETS).astype(np.uint8).tobytes(),
            **fields,
        )
        self.ledger.record(Update("e", "", 0, 0, closed=closed), self.experiment)
        return self

    def snapshot(self):
        return Snapshot(lineage_of(self.experiment), 1, 1, 0, {}, b"", pack(self.ledger))

    def claim(self):
        standings = standings_of(Results(self.experiment, self.snapshot()), 1)
        return standings and standings.claim and (standings.leader, standings.claim)

    def status(self):
        return status_of("e", self.experiment, self.snapshot(), 1)


def test_an_arm_that_had_its_traffic_in_the_good_hours_does_not_win_or_look_better():
    traffic = Traffic()
    for _ in range(5):
        traffic.send([0.1, 0.9], 0.05).send([0.9, 0.1], 0.15).send([0.9, 0.1], 0.15)
    status = traffic.status()
    a, b = status.arms
    assert a.reward_sum / a.outcomes > 2 * b.reward_sum / b.outcomes
    assert status.verdict.winner is None
    assert b.lower < a.mean_reward < b.upper
    assert a.chance_best < 0.9


@pytest.mark.parametrize("reason", ["holdout", "locked", "paused"])
def test_outcomes_that_were_not_drawn_change_nothing(reason):
    traffic = Traffic().send([0.5, 0.5], 0.2)
    before = [(arm.mean_reward, arm.chance_best) for arm in traffic.status().arms]
    traffic.send([0.99, 0.01], 0.0, reason=reason)
    assert [(arm.mean_reward, arm.chance_best) for arm in traffic.status().arms] == before


@pytest.mark.parametrize("rare", [0.1, 0.005, 1e-6])
def test_an_arm_does_not_win_by_being_chosen_for_the_better_contexts(rare):
    traffic, is_keen = Traffic(), (np.arange(500) % 5 < 3)[:, None]
    for _ in range(30):
        chances = np.where(is_keen, [1 - rare, rare], [rare, 1 - rare])
        traffic.send(chances, np.where(is_keen, 0.6, 0.05), rows=500)
        assert traffic.claim() is None


def test_two_arms_are_compared_only_where_both_were_on_offer():
    is_rich = (np.arange(ROWS) % 2 == 0)[:, None]
    offers = [["a", "c"] if rich else None for [rich] in is_rich]
    chances = np.where(is_rich, [0.9, 0, 0.1], [0.5, 0.4, 0.1])

    def claim(rate_of_a):
        traffic = Traffic("abc")
        for _ in range(5):
            rates = np.where(is_rich, [0.8, 0, 0.2], [rate_of_a, 0.2, 0.0])
            traffic.send(chances, rates, offers=offers)
        return traffic.claim()

    assert (claim(0.2), claim(0.4)) == (None, ("a", "best"))


def test_ids_that_return_to_the_same_draw_do_not_crown_the_arm_of_the_keen_ones():
    for seed in range(5):
        traffic, visitors = Traffic(seed=seed), np.arange(ROWS) % ID_BUCKETS
        points, rates = traffic.rng.random((2, ID_BUCKETS))[:, visitors]
        for _ in range(10):
            assert traffic.send([0.5, 0.5], rates[:, None], points=points).claim() is None


def test_a_winner_has_the_highest_mean_and_chance_and_the_list_names_it():
    traffic = Traffic("abc").send([0.2, 0.6, 0.2], [0.1, 0.5, 0.3])
    status = traffic.status()
    a, b, c = status.arms
    assert (status.verdict.winner, status.verdict.claim) == ("b", "best")
    assert max(a.upper, c.upper) < b.mean_reward
    assert b.chance_best >= 0.99
    assert overview_of("e", traffic.experiment, traffic.snapshot(), 1).verdict == status.verdict


@pytest.mark.parametrize(("size", "winner"), [(1.5, "a"), (5.0, None)])
def test_an_arm_does_not_win_by_what_is_clipped_off_its_rival(size, winner):
    verdict = Traffic().send([0.6, 0.4], [0.5, 0.2], sizes=[1.0, size]).status().verdict
    assert verdict.winner == winner
    assert ("clipping matters" in str(verdict)) == (winner is None)


def test_arms_that_are_close_get_the_weaker_claim():
    traffic = Traffic().send([0.6, 0.4], 0.5)
    assert traffic.claim() is None
    verdict = traffic.send([0.6, 0.4], 0.5, rows=60_000).status().verdict
    assert (verdict.winner, verdict.claim) == ("a", "near_best")
    assert verdict.sentence.startswith("No arm is more than 5% better than “a”")


def test_a_winner_that_the_policy_leaves_is_one_no_longer():
    traffic = Traffic().send([0.6, 0.4], [0.5, 0.2])
    assert traffic.claim() == ("a", "best")
    assert traffic.send([0.01, 0.99], [0.1, 0.2], rows=3_000).claim() is None


def test_a_new_arm_must_be_beaten_too_and_the_others_keep_their_evidence():
    traffic = Traffic().send([0.6, 0.4], [0.5, 0.2])
    traffic.experiment = replace(traffic.experiment, arms=["c", "b", "a"])
    assert traffic.claim() is None
    traffic.send([0.3, 0, 0.7], [0.1, 0, 0.5], offers=[["a", "c"]] * ROWS)
    assert traffic.claim() == ("a", "best")


@pytest.mark.parametrize(("goal", "is_offered"), [("reward", True), ("winner", False)])
def test_the_goal_is_offered_when_the_rivals_starve(goal, is_offered):
    details = Traffic(goal=goal).send([0.99, 0.01], 0.1).status().verdict.details
    assert any("goal: winner" in detail for detail in details) == is_offered


def test_the_sums_of_2000_arms_are_small_and_survive_a_restart():
    traffic = Traffic([f"arm-{number}" for number in range(2_000)])
    chances = np.append(np.full(10, 0.08), np.full(1_990, 0.2 / 1_990))
    for _ in range(3):
        traffic.send(chances, 0.1, rows=333)
    assert len(pack(traffic.ledger.contest)) < 220_000
    assert unpack(pack(traffic.ledger), Ledger).contest == traffic.ledger.contest


def test_totals_of_release_0_2_crown_nobody_unless_they_did_at_its_conclusion():
    traffic = Traffic().send([0.5, 0.5], [0.1, 0.3])
    traffic.ledger.contest = None
    assert traffic.status().verdict.winner is None
    traffic.experiment = replace(traffic.experiment, concluded=Conclusion("b", "2026-01-01"))
    status = traffic.status()
    assert status.verdict.sentence == "“b” is very likely the best arm."
    assert (status.verdict.label, status.arms[1].chance_best) == ("serves b", 1)


def test_with_the_goal_a_small_gain_is_found_and_a_trend_crowns_nobody():
    assert first_claims(0, [0.05, 0.06], goal="winner")["best"][0] == "1"
    assert "best" not in first_claims(0, [0.05, 0.05], change="trend", days=4)
