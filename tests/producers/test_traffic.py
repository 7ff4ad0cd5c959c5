"""Every shape of world through one real worker."""

from contextlib import ExitStack

import pytest

from armstream_producers.traffic import Pace, Player, prepare_tracks
from armstream_producers.worlds import WORLDS, Means, Stories
from armstream_producers.worlds.revenue import Coupon
from armstream_schemas import ArmstreamError
from testkit.topics import read
from testkit.waiting import wait_for
from testkit.workers import Worker

pytestmark = pytest.mark.kafka

ROUNDS = 200
# The grace lets a slow machine be late with a reward.
WINDOW = {"reward": {"window": "1s", "grace": "10s"}}


def tracks_of(connection, world, settings):
    return prepare_tracks(connection, world, {world.name: None}, settings, reset=True)


def test_live_regret_is_that_of_the_outcomes_in_every_shape(connection):
    at_once = [WORLDS[name]() for name in ("headlines", "prices", "products")]
    at_once.append(Stories([Means([0.1, 0.5], rounds=60), Means([0.3, 0.2, 0.6], rounds=90)]))
    at_close = [WORLDS["shelf"](), WORLDS["shelf-plain"](), Coupon(shoppers=50)]
    tracks = [tracks_of(connection, world, {}) for world in at_once]
    tracks += [tracks_of(connection, world, WINDOW | {"holdout": 0.1}) for world in at_close]
    with ExitStack() as stack:
        worker = stack.enter_context(Worker(connection))
        players = [
            stack.enter_context(
                Player(connection, its, Pace(400), rounds=ROUNDS, local=its[0].name == "shelf")
            )
            for its in tracks
        ]

        def finished():
            for player in players:
                player.step()
            return all(player.finished for player in players)

        wait_for(finished, "every outcome", every=0)
        outcomes = read(connection, connection.topics.outcomes)
        for [track] in tracks:
            truths = [it["truth"] for it in outcomes if it["experiment"] == track.name]
            regret = sum(it["best_mean"] - it["mean"] for it in truths)
            assert len(truths) == ROUNDS
            assert track.regret == pytest.approx(regret)
            assert regret > 0
            wait_for(lambda: is_live(worker, track.name, regret), f"the regret of {track.name}")  # noqa: B023
    assert read(connection, connection.topics.dead_letters) == []

    by_name = {it.name: [o for o in outcomes if o["experiment"] == it.name] for [it] in tracks}
    assert all(it["item"].startswith("sku-") for it in by_name["prices"])
    assert all(it["arm"] in it["arm_features"] for it in by_name["products"])
    rewards = [it for it in read(connection, connection.topics.rewards) if "reward" in it]
    clicks = {(it["id"], it["arm"]) for it in rewards if it["experiment"] == "shelf"}
    assert len(clicks) > 20
    assert clicks == {
        (it["id"], place["arm"])
        for it in by_name["shelf"]
        for place in it["ranking"]
        if place["reward"]
    }
    orders = [it for it in rewards if it["experiment"] == "coupon"]
    assert len(orders) > 20
    assert not any("id" in it for it in orders)
    assert {it["unit"] for it in orders} == {it["unit"] for it in by_name["coupon"] if it["reward"]}


def is_live(worker, name, regret):
    shown = worker.metric("armstream_regret", experiment=name, kind="pseudo")
    return shown == pytest.approx(regret)


def test_a_world_that_ranks_gets_a_window_and_plays_no_experiment_that_does_not(connection):
    [track] = tracks_of(connection, WORLDS["shelf"](), {})
    assert (track.experiment.reward.learn, track.experiment.reward.window) == ("at_close", "5s")
    with pytest.raises(ArmstreamError, match="has positions: 3, and this world has 1"):
        prepare_tracks(connection, WORLDS["products"](), {"shelf": None}, {}, reset=False)
