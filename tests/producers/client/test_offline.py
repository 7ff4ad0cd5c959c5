"""The client for an application's unit tests."""

import asyncio
import os
import signal
import socket
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from armstream_producers import AsyncClient, Client, Fallback, NoDecisionError, RefusedError
from armstream_schemas import ArmstreamError, Reward

EXAMPLES = Path(__file__).parents[3] / "examples"
COUPON = {
    "arms": ["none", {"name": "ten-off", "value": {"percent": 10}}, "free"],
    "features": {"basket": {"min": 0, "max": 99}, "aisle": ["books"], "text": {"vector": 3}},
    "metrics": {"revenue": {}},
}
SHELF = {"arms": "any", "positions": 2, "arm_features": {"price": {"min": 0, "max": 9}}}
PRICE = {"actions": {"price": {"min": 1, "max": 9}}, "baseline": {"price": 5}}
NEWS = {"arms": "any", "per_item": True, "reward": {"by_unit": "last"}}


@pytest.fixture
def client():
    return Client.offline({"coupon": COUPON, "shelf": SHELF, "price": PRICE, "news": NEWS})


def coupons(**settings):
    return Client.offline({"coupon": COUPON | settings})


def test_it_keeps_what_the_application_did(client):
    client.force("coupon", "ten-off")
    decision = client.decide("coupon", {"basket": 72.5, "aisle": "unlisted"}, fallback="none")
    client.reward(decision, metrics={"revenue": 59.5})
    client.reward_unit("ann", 1, experiment="news")
    assert (decision.arm, decision.value) == ("ten-off", {"percent": 10})
    assert client.decisions == [decision]
    assert client.contexts[0].features["basket"] == 72.5
    assert client.rewards == [
        Reward(decision.id, "coupon", metrics={"revenue": 59.5}),
        Reward(unit="ann", experiment="news", reward=1),
    ]


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_every_method_works_with_no_thread_socket_or_setting(kind, monkeypatch):
    loop = asyncio.new_event_loop()
    monkeypatch.setenv("ARMSTREAM_SECURITY_PROTOCOL", "nonsense")
    monkeypatch.delattr(threading.Thread, "start")
    monkeypatch.delattr(socket, "socket")
    hooks = os._exit, signal.signal
    client, called = kind.offline({"coupon": COUPON}), set()

    def call(method, *arguments, **options):
        called.add(method)
        result = getattr(client, method)(*arguments, **options)
        return loop.run_until_complete(result) if asyncio.iscoroutine(result) else result

    assert call("apply", "news", NEWS).action == "create"
    first = call("decide", "coupon", round_trip=True)
    assert call("decide_many", [{"experiment": "coupon", "id": first.id}])[0].repeat
    assert call("send", "news", item="story", arms=["a"]) == client.decisions[-1].id
    call("reward", first, 1)
    call("reward_unit", "ann", 1, experiment="news")
    call("send_rewards", [Reward(first.id, "coupon", shown=True)])
    call("flush")
    assert (len(client.decisions), len(client.rewards)) == (3, 3)
    assert (call("model_age", "news"), client.dropped, client.problem) == (0, 0, None)
    call("delete", "news")
    assert list(call("state").experiments) == ["coupon"]
    call("close")
    with pytest.raises(ArmstreamError, match="closed"):
        call("decide", "coupon")
    loop.close()
    assert hooks == (os._exit, signal.signal)
    public = {name for name in vars(Client) if not name.startswith("_")}
    assert public - called == {"offline", "dropped", "problem"}


def test_the_same_calls_get_the_same_ids_and_arms():
    def run(**options):
        client = Client.offline({"coupon": COUPON}, **options)
        decisions = [client.decide("coupon"), *client.decide_many([{"experiment": "coupon"}] * 60)]
        return [(decision.id, decision.arm) for decision in decisions]

    assert run() == run() != run(seed=1)
    assert {arm for _, arm in run()} == {"none", "ten-off", "free"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda c: c.decide("cupon", fallback="none"), "did you mean 'coupon'"),
        (lambda c: c.decide("coupon", {"baskt": 1}, fallback="none"), "no feature 'baskt'; did"),
        (lambda c: c.send("coupon", {"phone": "x"}), "it has basket, aisle, text"),
        (lambda c: c.decide("coupon", {"basket": "big"}), "'basket' .* cannot be \"big\""),
        (lambda c: c.decide("coupon", {"text": [1, 2]}), "'text' .* cannot be"),
        (lambda c: c.decide("coupon", arms=["none", "tenoff"]), "no arm 'tenoff'"),
        (lambda c: c.decide("coupon", fallback="nothing"), "no arm 'nothing'"),
        (lambda c: c.decide_many([{"experiment": "coupon", "fallback": "x"}]), "no arm 'x'"),
        (lambda c: c.decide("shelf", arms={"a": {"cost": 1}}), "no arm feature 'cost'"),
        (lambda c: c.decide("shelf", fallback=["a"]), "lists its arms"),
        (lambda c: c.decide("news", arms=["a"], fallback="a"), "needs an item"),
        (lambda c: c.reward("id", metrics={"sales": 1}, experiment="coupon"), "no metric 'sales'"),
        (lambda c: c.reward("id", 59.5, experiment="coupon"), "reward.range"),
        (lambda c: c.reward("id", 1, experiment="coupon", arm="x"), "no arm 'x'"),
        (lambda c: c.reward("id", 1, experiment="gone"), "no experiment 'gone'"),
        (lambda c: c.reward_unit("ann", 1, experiment="coupon"), "by_unit"),
        (lambda c: c.reward(c.decide("shelf", arms=["a", "b"]), 1), "names its arm"),
        (lambda c: c.reward(c.decide("shelf", arms=["a", "b"]), 1, arm="c"), "not in this id's"),
        (lambda c: c.send_rewards([Reward("1", "coupon", 1), Reward("2", "coupon", 9)]), "range"),
        (lambda c: c.force("coupon", "ten"), "no arm 'ten'"),
        (lambda c: c.force("coupon", ["none", "free"]), "1 position"),
        (lambda c: c.force("price", {"price": 10}), "from 1 to 9"),
        (lambda c: (c.force("shelf", "z"), c.decide("shelf", arms=["a"], fallback="a")), "forced"),
    ],
)
def test_a_mistake_raises_and_names_its_cause(client, mistake, message):
    with pytest.raises(RefusedError, match=message):
        mistake(client)
    assert client.rewards == []


def test_features_that_are_kept_on_purpose_are_no_mistake():
    assert coupons(keep_features="all").decide("coupon", {"email": "ann@example.com"}).arm


def test_an_empty_offer_gets_the_fallback(client):
    assert isinstance(client.decide("shelf", arms=[], fallback=["house"]), Fallback)
    with pytest.raises(NoDecisionError):
        client.decide("coupon", arms=[])
    assert client.decisions == []


def test_a_ranking_and_an_action_can_be_forced_and_freed(client):
    offer = {name: {"price": 1} for name in "abcdef"}
    for forced in (["f", "c"], "d"):
        client.force("shelf", forced)
        ranking = [place.arm for place in client.decide("shelf", arms=offer).ranking]
        assert ranking[: len(forced)] == list(forced)
        assert len(set(ranking)) == 2
    client.force("price", {"price": 3})
    assert client.decide("price").action == {"price": 3}
    client.force("price", None)
    assert len({client.decide("price").action["price"] for _ in range(5)}) == 5


def test_the_holdout_the_rollout_and_a_pause_apply_unless_an_arm_is_forced():
    client = coupons(holdout=0.5, rollout=0.5)
    reasons = Counter(client.decide("coupon", unit=unit).reason for unit in range(400))
    assert reasons == pytest.approx({"excluded": 200, "holdout": 100, "policy": 100}, abs=30)
    client.apply("coupon", COUPON | {"paused": True})
    assert client.decide("coupon").reason == "paused"
    client.force("coupon", "free")
    assert client.decide("coupon").arm == "free"


def test_a_unit_keeps_its_arm_until_its_lock_ends(monkeypatch):
    client = coupons(lock="1h")
    first, *later = [client.decide("coupon", unit="ann") for _ in range(10)]
    assert first.locked_until == first.time + 3_600_000
    assert {(decision.arm, decision.reason) for decision in later} == {(first.arm, "locked")}
    assert client.decide("coupon").locked_until is None
    monkeypatch.setattr(time, "time_ns", lambda: first.locked_until * 1_000_000)
    assert client.decide("coupon", unit="ann").reason == "policy"
    for paused in (True, False):
        client.apply("coupon", COUPON | {"lock": "1h", "paused": paused})
    assert client.decide("coupon", unit="ann").reason == "policy"


def test_a_file_may_have_sources_and_its_limits_never_bind():
    client = Client.offline(EXAMPLES / "coupons/experiments.yaml")
    assert {client.decide("coupon").reason for _ in range(300)} == {"policy", "holdout"}
