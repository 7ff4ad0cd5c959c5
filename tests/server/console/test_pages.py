"""Each shape of experiment, from the engine in memory to the text of its pages."""

import asyncio
import html
import re
import time
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import SecretStr

from armstream.cli.commands.status_show import show
from armstream.policies.base import ContextualPolicy, Policy
from armstream.server import keys
from armstream.server.console import listing, turns
from armstream.server.console.form import context_of, fields_of
from armstream.server.console.listing import Listing
from armstream.server.keys import Keys
from armstream_schemas import resolve
from testkit.console import RigClient, pages, play, status
from testkit.engine import Rig

DEVICE = {"device": ["phone", "desktop"]}


class Even(Policy):
    def shares(self, evidence, picks):
        return np.full(len(evidence.outcomes), 1 / len(evidence.outcomes))


class ByDevice(ContextualPolicy):
    """Plays evenly, and keeps a mean for each arm and device."""

    stored = per_arm = ("counts", "totals")

    def __init__(self, experiment):
        super().__init__(experiment)
        self.counts, self.totals = np.zeros((2, 0, 2))

    def learn(self, outcomes):
        at = outcomes.arms, outcomes.x[:, 0].astype(int)
        np.add.at(self.counts, at, 1)
        np.add.at(self.totals, at, outcomes.rewards)

    def predict(self, x, arms):
        return (self.totals / np.maximum(self.counts, 1))[:arms, x[:, 0].astype(int)].T

    def probabilities(self, x, eligible, evidence):
        return eligible / eligible.sum(axis=1, keepdims=True)


@pytest.fixture
def own_policies(monkeypatch):
    for name, kind in ("even", Even), ("by-device", ByDevice):
        entry_point = SimpleNamespace(load=lambda kind=kind: kind)
        monkeypatch.setitem(resolve._installed(), name, entry_point)
    yield
    resolve.policy_class.cache_clear()


def text(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.body.decode())).split())


@pytest.mark.parametrize(
    "settings",
    [
        *({"arms": ["a", "b"], "policy": it} for it in ("ucb-tree", "linucb", "squarecb")),
        *({"arms": ["a", "b"], "policy": it} for it in ("even", "by-device")),
        {"arms": ["a", "b"], "policy": "thompson", "min_exploration": 0.5},
        {"arms": "any", "arm_features": {"price": {"min": 0, "max": 9}}},
        {"arms": "any", "positions": 2},
    ],
    ids=str,
)
def test_every_policy_says_which_arm_wins_for_whom(settings, own_policies):
    rig, best = Rig(1), {"phone": "b", "desktop": "a"}
    rig.apply(features=DEVICE, **settings)
    offer = [{"name": "a", "features": {"price": 1}}, {"name": "b", "features": {"price": 8}}]

    def context(rng):
        arms = offer if "arm_features" in settings else ["a", "b"]
        return {"features": {"device": DEVICE["device"][rng.integers(2)]}, "arms": arms}

    play(rig, lambda it, given, _: it["arm"] == best[given["features"]["device"]], context=context)
    shown = text(pages(rig).experiment({"name": "e"}))
    assert dict(re.findall(r"(phone|desktop) \(\d+%\) (\w)", shown)) == best


def test_actions_have_a_best_action_for_each_group_and_context():
    rig = Rig(1)
    rig.apply(actions={"off": {"min": 0, "max": 30}}, baseline={"off": 0}, features=DEVICE)
    play(
        rig,
        lambda it, *_: it["action"]["off"] > 15,
        context=lambda rng: {"features": {"device": DEVICE["device"][rng.integers(2)]}},
    )
    found = re.findall(r"%\) off ([\d.]+)", text(pages(rig).experiment({"name": "e"})))
    found += re.findall(r"off ([\d.]+)", text(pages(rig).trial({"name": "e", "f.device": "phone"})))
    assert [float(it) > 15 for it in found] == [True] * 3


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"arms": "a | price=3\nb"}, "Probability"),
        ({"arms": "c"}, "no arm 'c'"),
        ({"arms": "a | size=3"}, "'size' is not one of price"),
        ({"arms": "a | price=0,9"}, "has a stray '9'"),
        ({"f.age": "nan"}, "age must be a number"),
        ({"arms": "a\n" * 20_000}, "cannot be tried: more than"),
    ],
    ids=lambda it: str(it)[:30],
)
def test_a_context_that_cannot_be_tried_is_told_why(fields, said):
    rig, number = Rig(1), {"min": 0, "max": 99}
    rig.apply(arms=["a", "b"], features={"age": number}, arm_features={"price": number})
    assert said in text(pages(rig).trial({"name": "e", **fields}))


def test_a_real_context_comes_back_from_the_form_as_it_was_sent():
    rig, odd = Rig(1), 'a, "b" | c='
    features = {"age": {"min": -500, "max": 500}, "size": [1, odd], "os": ["x"]}
    arm_features = {"seller": {"buckets": 8}, "text": {"vector": 2}}
    rig.apply(arms="any", features=features, arm_features=arm_features, keep_features="all")
    arms = [{"name": "p|q", "features": {"seller": odd, "text": [1, 0], "cost": 3}}, "r|s"]
    sent = {"features": {"age": 0.37, "size": odd, "os": "y", "email": "a@b"}, "arms": arms}
    play(rig, lambda *_: 1, steps=1, size=2, context=lambda _: sent)
    experiment = rig.catalog.entries["e"].experiment
    assert context_of(experiment, fields_of(rig.ledger().example, experiment)) == {
        "features": {"age": 0.37, "size": odd, "os": "any other"},
        "item": "",
        "arms": [{"name": "p|q", "features": {"seller": odd}}, "r|s"],
    }


def test_a_long_offer_is_cut_and_the_arms_that_it_has_no_room_for_are_not_gone():
    rig, offer = Rig(1), [f"{number:0>100}" for number in range(60)]
    rig.apply(arms="any")
    play(rig, lambda *_: 0, steps=1, size=600, context=lambda _: {"arms": [*offer, "withdrawn"]})
    play(rig, lambda made, *_: made["arm"] == offer[0], size=300, context=lambda _: {"arms": offer})
    assert rig.ledger().gone() == {"withdrawn"}
    assert "It offered 31 more arms" in text(pages(rig).trial({"name": "e"}))


def test_a_pause_shows_in_a_trial_and_a_damaged_model_on_its_page():
    rig = Rig(1)
    rig.apply(arms=["a", "b"], baseline="b", paused=True)
    play(rig, lambda *_: 1, steps=1)
    assert re.search(r"b 100% .* a 0%", text(pages(rig).trial({"name": "e"})))
    rig.snapshots.latest["e"].model = b"\x01damaged"
    assert "Its model cannot be opened" in text(pages(rig).experiment({"name": "e"}))
    assert "damaged" in text(pages(rig).trial({"name": "e"}))


def test_a_winning_action_is_shown_in_full_and_is_not_served_during_a_pause(capsys):
    rig, concluded = Rig(1), {"winner": {"price": 149.95}, "time": "2027-01-01"}
    price = {"actions": {"price": {"min": 100, "max": 200}}, "baseline": {"price": 120.25}}
    rig.apply(**price, concluded=concluded, paused=True)
    play(rig, lambda *_: 1, steps=1)
    assert rig.decisions[0]["action"] == price["baseline"]
    shown = text(pages(rig).experiment({"name": "e"}))
    assert "Everyone gets the baseline, price 120.25" in shown
    assert "Once it is resumed, everyone gets price 149.95" in shown
    assert "price 120.25" in text(pages(rig).trial({"name": "e"}))
    show(status(rig), rig.now)
    assert "no longer paused, everyone gets price 149.95" in capsys.readouterr().out


def test_a_row_turns_idle_by_its_last_decision_and_not_by_its_last_snapshot():
    rig, rows = Rig(1), Listing(lambda name: ())
    rig.apply(arms=["a", "b"])
    play(rig, lambda *_: 1, steps=1)
    pages = [rows.page(*RigClient(rig).state(), {}, rig.now + it) for it in (0, 300_000)]
    assert [it.rows[0].state for it in pages] == ["running", "idle"]


def listed(rows, rig, **query):
    return [row.name for row in rows.page(*RigClient(rig).state(), query, rig.now).rows]


def test_a_page_of_the_list_works_out_a_fixed_number_of_rows_and_each_once(monkeypatch):
    rig, made, real = Rig(1), [], listing.overview_of
    for number in range(120):
        rig.apply(f"e{number}", arms=["a", "b"], paused=number == 107)

    def counting(name, *arguments, with_results):
        made.append((name, with_results))
        return real(name, *arguments, with_results=with_results)

    monkeypatch.setattr(listing, "overview_of", counting)
    monkeypatch.setattr(listing, "RENEWED_ROWS", 50)
    rows, last_page = Listing(lambda name: ()), [f"e{number}" for number in range(100, 120)]
    assert listed(rows, rig, page="3") == last_page
    assert len(made) == 50 + 20
    assert listed(rows, rig, page="99") == last_page
    assert listed(rows, rig, page="x") == listed(rows, rig, page="-1") == listed(rows, rig)
    assert (listed(rows, rig, q="E119"), listed(rows, rig, show="paused")) == (["e119"], ["e107"])
    assert len(made) == len(set(made))
    assert sum(with_results for _, with_results in made) == 20 + 50
    rig.delete("e107")
    assert listed(rows, rig, show="paused") == []

    client = pages(rig)
    seen = [text(client.experiments({"show": "paused"})) for _ in range(3)]
    waiting = [re.findall(r"(\d+) experiments are still", page) for page in seen]
    assert waiting == [["69"], ["19"], []]


def test_the_list_counts_each_filter_puts_trouble_first_and_has_two_pagers():
    rig = Rig(1)
    for number in range(156):
        rig.apply(f"test-{number}", arms=["a", "b"], paused=number == 3)
    for number in range(151, 156):
        rig.context("c", f"test-{number}", arms=["no such arm"])
    rig.run(), rig.run(10_000)
    shown = text(pages(rig).experiments({}))
    assert "All 156 Needs attention 5 Running 0 Paused 1 Concluded 0" in shown
    numbers = [int(number) for number in re.findall(r"test-(\d+)", shown)]
    assert numbers == [*range(151, 156), *range(45)]
    assert shown.index("Next →") < shown.index("test-151") < shown.rindex("Next →")
    assert "All 7 Needs attention 5" in text(pages(rig).experiments({"q": "test 15"}))


@pytest.mark.parametrize(
    ("search", "found"),
    [
        *((search, "Café-Menü") for search in ("cafe menu", "CAFÉ_MENU", "cafemenu", "e–m")),
        ("lodz", "Łódź"),
        ("🛒", "cart 🛒"),
        ("結帳", "結帳-按鈕"),
    ],
)
def test_a_search_needs_no_hyphens_or_accents(search, found):
    rig = Rig(1)
    for name in ("Café-Menü", "Łódź", "cart 🛒", "結帳-按鈕"):
        rig.apply(name, arms=["a", "b"])
    assert listed(Listing(lambda name: ()), rig, q=search) == [found]


@pytest.mark.parametrize(
    ("down_ms", "idle_ms", "state"),
    [(0, 0, "Running"), (0, 10**6, "Idle"), (40_000, 0, "Stalled"), (10**6, 10**6, "Stalled")],
)
def test_a_worker_that_is_down_is_not_taken_for_no_traffic(down_ms, idle_ms, state, monkeypatch):
    rig = Rig(1)
    rig.apply(arms=["a", "b"])
    play(rig, lambda *_: 1, steps=1, step_ms=0)
    rig.now += idle_ms
    monkeypatch.setattr("armstream.server.console.pages.now_ms", lambda: rig.now)
    site = pages(rig, workers_down_ms=down_ms)
    for shown in map(text, (site.experiments({}), site.experiment({"name": "e"}))):
        assert f" e {state} " in shown
        assert ("No worker is running" in shown) == bool(down_ms)


def test_a_session_needs_a_read_key_and_ends_with_it_or_with_time(monkeypatch):
    ours = Keys(SecretStr("api"), SecretStr("old, read"))
    assert [ours.new_session(it) for it in ("api", "", "rea")] == [None] * 3
    session = ours.new_session("read")
    assert Keys(None, SecretStr("read")).is_session(session)
    assert not Keys(None, SecretStr("old")).is_session(session)
    assert not any(map(ours.is_session, ["", "é.é", f"9{session}", session[:-1]]))
    ours.end_session(other := ours.new_session("read"))
    assert (ours.is_session(other), ours.is_session(session)) == (False, True)
    later = time.time() + keys.SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not ours.is_session(session)


@pytest.mark.parametrize(("quiet_seconds", "rests"), [(0, True), (60, False)])
def test_pages_rest_only_while_the_server_decides_and_a_crowd_is_turned_away(
    monkeypatch, quiet_seconds, rests
):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    async def stays():
        return False

    async def crowd():
        ours = turns.Turns(lambda: time.monotonic() - quiet_seconds)
        return await asyncio.gather(
            *(ours.take(int, stays) for _ in range(40)), return_exceptions=True
        )

    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr(turns, "_OVERHEAD", 0.1)
    assert sum(isinstance(it, turns.Busy) for it in asyncio.run(crowd())) == 8
    assert any(slept) == rests


def test_no_page_is_made_for_a_reader_who_has_left():
    async def has_left():
        return True

    with pytest.raises(turns.Busy):
        asyncio.run(turns.Turns(lambda: 0).take(pytest.fail, has_left))
