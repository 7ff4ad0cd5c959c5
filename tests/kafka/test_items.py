"""Items on a real broker: a restart keeps them, and a local client follows them."""

import time

import pytest

from armstream.results.items import live_items, look_up
from armstream.runtime.reader import read_state
from armstream_producers import Client
from testkit import topics
from testkit.waiting import wait_for
from testkit.workers import Worker

pytestmark = pytest.mark.kafka

ITEMS = [f"story-{number}" for number in range(40)]
BEST = {item: f"h{number % 2}" for number, item in enumerate(ITEMS)}
AT_ONCE = {"window": "1h", "learn": "on_reward", "default": None}


def counts(state):
    experiments, snapshots = state
    now = time.time_ns() // 1_000_000
    reports = [look_up(experiments["e"], snapshots.get("e"), item, now) for item in ITEMS]
    return {it and tuple(arm.outcomes for arm in it.arms) for it in reports}


def test_items_outlive_a_worker_reach_a_local_client_and_go_with_a_reset(connection):
    definition = {"arms": "any", "per_item": True, "reward": AT_ONCE, "min_exploration": 0}

    def teach():
        for item in ITEMS:
            for arm in ["h0", "h1"] * 5:
                client.reward(client.decide("e", item=item, arms=[arm]), int(arm == BEST[item]))

    with Client(connection, local=True) as client:
        client.apply("e", definition)
        with Worker(connection):
            teach()
            wait_for(lambda: counts(client.state()) == {(5, 5)}, "the first outcomes")
            teach()
        with Worker(connection):
            teach()
            wait_for(lambda: counts(client.state()) == {(15, 15)}, "every outcome, once")
            assert counts(read_state(connection)) == {(15, 15)}
            with Client(connection, local=True, model_bytes=3_000) as small:
                for decider, is_local in (client, True), (small, False):
                    made = [decider.decide("e", item=it, arms=["h0", "h1"]) for it in ITEMS]
                    assert {it.item: it.arm for it in made} == BEST
                    [sent] = topics.read(connection, connection.topics.contexts, 1, id=made[0].id)
                    assert ("decision" in sent) == is_local

            client.apply("e", definition, reset=True)
            client.reward(client.decide("e", item="new", arms=["h0"]), 1)
            wait_for(lambda: live_items(client.state()[1].get("e")) == 1, "a fresh model")
