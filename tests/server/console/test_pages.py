"""Each shape of experiment, from the engine in memory to the text of its pages."""

import asyncio
import html
import re
import time

import pytest
from pydantic import SecretStr

from armstream.server import keys
from armstream.server.console import listing, turns
from armstream.server.console.listing import Listing
from armstream.server.keys import Keys
from testkit.console import RigClient, pages, play
from testkit.engine import Rig

DEVICE = {"device": ["phone", "desktop"]}


def text(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.body.decode())).split())


@pytest.mark.parametrize(
    "settings",
    [
        *({"arms": ["a", "b"], "policy": it} for it in ("ucb-tree", "linucb", "squarecb")),
        {"arms": ["a", "b"], "policy": "thompson", "min_exploration": 0.5},
        {"arms": "any", "arm_features": {"price": {"min": 0, "max": 9}}},
        {"arms": "any", "positions": 2},
    ],
    ids=str,
)
def test_every_policy_says_which_arm_wins_for_whom(settings):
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
        ({"f.age": "nan"}, "age must be a number"),
        ({"arms": "a\n" * 20_000}, "cannot be tried: more than"),
    ],
    ids=lambda it: str(it)[:30],
)
def test_a_context_that_cannot_be_tried_is_told_why(fields, said):
    rig, number = Rig(1), {"min": 0, "max": 99}
    rig.apply(arms=["a", "b"], features={"age": number}, arm_features={"price": number})
    assert said in text(pages(rig).trial({"name": "e", **fields}))


def test_a_pause_shows_in_a_trial_and_a_damaged_model_on_its_page():
    rig = Rig(1)
    rig.apply(arms=["a", "b"], baseline="b", paused=True)
    play(rig, lambda *_: 1, steps=1)
    assert re.search(r"b 100% .* a 0%", text(pages(rig).trial({"name": "e"})))
    rig.snapshots.latest["e"].model = b"\x01damaged"
    assert "Its model cannot be opened" in text(pages(rig).experiment({"name": "e"}))
    assert "damaged" in text(pages(rig).trial({"name": "e"}))


def test_the_list_works_out_only_the_rows_that_it_shows_and_each_once(monkeypatch):
    rig, made, real = Rig(1), [], listing.overview_of
    for number in range(120):
        rig.apply(f"e{number:03}", arms=["a", "b"], paused=number == 7)
    monkeypatch.setattr(listing, "overview_of", lambda *it: made.append(it[0]) or real(*it))
    rows = Listing(lambda name: ())

    def names(**query):
        return [it.name for it in rows.page(*RigClient(rig).state(), query, rig.now).rows]

    assert names(page="3") == names(page="99") == made == [f"e{it}" for it in range(100, 120)]
    assert names(page="x") == names(page="-1") == names()
    assert (names(q="E119"), names(show="paused")) == (["e119"], ["e007"])
    assert len(made) == 120

    monkeypatch.setattr(listing, "RENEWED_ROWS", 50)
    client = pages(rig)
    seen = [text(client.experiments({"show": "paused"})) for _ in range(3)]
    assert [re.findall(r"(\d+) experiments are still", it) for it in seen] == [["70"], ["20"], []]


def test_a_session_needs_a_read_key_and_ends_with_it_or_with_time(monkeypatch):
    ours = Keys(SecretStr("api"), SecretStr("old, read"))
    assert [ours.new_session(it) for it in ("api", "", "rea")] == [None] * 3
    session = ours.new_session("read")
    assert Keys(None, SecretStr("read")).is_session(session)
    assert not Keys(None, SecretStr("old")).is_session(session)
    assert not any(map(ours.is_session, ["", "é.é", f"9{session}", session[:-1]]))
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
