"""Noticing change, in every shape and for every policy."""

import numpy as np
import pytest

from armstream.model import NoticedChange
from armstream.model.chances import Chances
from armstream.model.changes.seen import MOST_CHANGES, Seen
from armstream.model.changes.watch import WATCHED_ARMS
from armstream.policies.linucb import LinUCB
from armstream.policies.shifts import Shift
from armstream_producers.worlds import pick_world
from benchmarks.moving.play import Game
from tests.policies.player import Player, share
from tests.policies.test_every_policy import ON_A_LIST, ON_OFFERS, Case

UP = {"a": 0.9, "b": 0.6, "c": 0.3, "d": 0.3}
DOWN = UP | {"a": 0.0}
SILENT = dict.fromkeys(UP, 0.0)
PLAIN = Case("thompson", ())
# The names of an item's own arms mean nothing to other items, so they are not watched.
NAMED = [case for case in [*ON_A_LIST, *ON_OFFERS] if not {"any", "items"} <= set(case.shape)]


def settled(case=PLAIN, **settings):
    player = case.player("abcd", **{"min_exploration": 0.05} | settings)
    player.play(UP, 3_000, batch=100)
    return player


def told(player):
    return [(change.kind, change.arm, change.ended is None) for change in player.model.changes]


@pytest.mark.parametrize("case", NAMED, ids=str)
def test_an_arm_that_is_down_loses_its_traffic_and_gets_it_back(case):
    player = settled(case)
    before, began = player.probabilities()[:, 0].mean(), player.now
    player.play(DOWN, 600, batch=100)
    player.restart()
    assert player.probabilities()[:, 0].mean() < 0.1
    [change] = player.model.changes
    assert (change.arm, change.time, change.after, change.is_down) == ("a", began, 0, True)
    assert change.before == pytest.approx(0.9, abs=0.1)
    player.play(UP, 1_500, batch=100)
    assert player.probabilities()[:, 0].mean() > 0.9 * before
    assert told(player) == [("fell", "a", False)]


@pytest.mark.parametrize("case", [*ON_A_LIST, *ON_OFFERS[::5]], ids=str)
def test_until_the_first_alarm_a_policy_is_exactly_what_it_was(case):
    on, off = (case.player("abcd", notice_changes=is_on) for is_on in (True, False))
    assert on.play(UP, 1_000, batch=100) == off.play(UP, 1_000, batch=100)
    assert on.probabilities().tolist() == off.probabilities().tolist()


@pytest.mark.parametrize("batch", [1, 30, 1_000])
def test_the_size_of_a_batch_does_not_matter(batch):
    player = settled()
    player.play(DOWN, max(300, 2 * batch), batch=batch)
    assert player.probabilities()[0, 0] < 0.05
    assert told(player) == [("fell", "a", True)]


def test_turning_it_off_leaves_the_policy_to_itself():
    player = settled()
    player.play(DOWN, 300)
    player.set_arms("abcd", notice_changes=False)
    assert share("a", player.play(DOWN, 300)) > 0.9
    assert not player.model.changes


@pytest.mark.parametrize(
    "settings",
    [{"min_exploration": 0}, {"half_life": "1h"}, {"reward": {"learn": "early"}}],
    ids=str,
)
def test_it_goes_with_other_settings(settings):
    player = settled(**settings)
    assert share("a", player.play(DOWN, 1_000)[300:]) < 0.05
    assert share("a", player.play(UP, 3_000)[-500:]) > 0.9


def test_a_rival_that_is_down_gets_no_share_for_an_early_verdict():
    player = PLAIN.player("ab", goal="winner")
    player.play(UP, 3_000)
    assert share("a", player.play(DOWN, 1_000)[300:]) < 0.05


def test_a_policy_that_takes_no_shift_is_steered_all_the_same(monkeypatch):
    def greedy(self, x, eligible, evidence):
        means = np.where(eligible, self.predict(x, eligible.shape[1]), -np.inf)
        return np.eye(eligible.shape[1])[means.argmax(axis=1)]

    monkeypatch.setattr(LinUCB, "probabilities", greedy)
    monkeypatch.setattr(LinUCB, "takes_shifts", False)
    player = settled(Case("linucb", ("context",)))
    assert share("a", player.play(DOWN, 600)[200:]) < 0.1
    assert share("a", player.play(UP, 1_500)[-500:]) > 0.9


@pytest.mark.parametrize("case", [*ON_A_LIST, *ON_OFFERS[::5]], ids=str)
def test_an_amount_that_is_added_to_the_means_moves_the_choice(case, monkeypatch):
    def with_a_price_on_a(self, menu, now):
        added = np.array([[-0.6 * (arm == "a") for arm in arms] for arms in menu.arms])
        return menu._replace(shift=Shift(0 * added, 0 * added, added))

    player = settled(case, min_exploration=0.2)
    monkeypatch.setattr(Chances, "_shifted", with_a_price_on_a)
    player.restart()
    assert player.probabilities().mean(axis=0).argmax() == 1


@pytest.mark.parametrize("case", [PLAIN, *ON_OFFERS[::4]], ids=str)
def test_a_silent_feed_teaches_nothing_and_says_so(case):
    player = settled(case)
    before, began = player.means(x := player.visitors(50)), player.now
    player.play(SILENT, 3_000, batch=100)
    player.restart()
    assert player.model.silent_since == began
    assert player.means(x)[:, 0] == pytest.approx(before[:, 0], abs=0.04)
    player.play(UP, 100)
    assert player.model.silent_since is None
    assert told(player) == [("silent", None, False)]


def test_with_actions_a_silent_feed_is_noticed():
    game = Game(pick_world(world="price").moving("dead-feed", 4_000), 0, batch=50).play_to(2_400)
    assert [(change.kind, change.ended is None) for change in game.model.changes] == [
        ("silent", False)
    ]


def test_a_change_of_all_arms_is_told_as_one_and_moves_no_traffic():
    player = settled(min_exploration=0.2)
    played = player.play({arm: rate / 2 for arm, rate in UP.items()}, 3_000)
    assert told(player) == [("fell", None, True)]
    assert share("a", played[1_000:]) > 0.75


def test_a_log_is_learned_whole_in_whatever_order_it_is():
    player = PLAIN.player("ab")
    for reward in (1, 0, 0, 0):
        player.tell(["a", "b"] * 1_000, reward)
    assert player.means_of("ab") == {"a": 0.25, "b": 0.25}
    assert not player.model.changes


def test_among_thousands_of_arms_the_busy_one_is_watched_in_bounded_memory():
    player = Player("thompson", "a", any_arms=True, features={})
    x = np.empty((200, 0), np.float32)
    for turn in range(30):
        passing = [f"sku-{100 * turn + number}" for number in range(100)]
        busy = ["late"] * 100 if turn > 5 else passing
        luck = player.rng.random(200) < np.repeat([0.5, 0.9 * (turn < 25)], 100)
        player.close(passing + busy, x, luck)
    assert ("fell", "late", True) in told(player)
    assert len(player.model._watch.names) == WATCHED_ARMS + 1
    assert len(player.model._watch.waiting) <= WATCHED_ARMS


def test_a_full_list_keeps_what_lasts_and_what_one_arm_did():
    seen = Seen()
    kept = [
        NoticedChange("fell", "a", 0, 0.9, 0.0),
        NoticedChange("fell", "b", 1, 0.9, 0.0, ended=2),
    ]
    for change in [
        *kept,
        *(NoticedChange("rose", None, time, 0.1, 0.2, time) for time in range(200)),
    ]:
        seen.add(change)
    assert (len(seen.changes), seen.changes[:2]) == (MOST_CHANGES, kept)
