"""Metrics from the client, and from a simulated world."""

import numpy as np
import pytest
from msgspec import convert, to_builtins

from armstream.offline.simulation.race import Settings, Simulation
from armstream_producers.client import RefusedError
from armstream_producers.client.events import checked_reward
from armstream_producers.traffic.events import contexts_for, rewards_for
from armstream_producers.traffic.tracks import Track
from armstream_producers.worlds import pick_world
from armstream_schemas import Decision, Reward
from testkit.engine import Rig


def test_the_client_sends_any_kind_of_number_and_leaves_out_none():
    metrics = {"revenue": np.float32(2.5), "refund": True, "days": None}
    sent = checked_reward(Reward("x", "e", metrics=metrics))
    assert sent.metrics == {"revenue": 2.5, "refund": 1}


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ({"revenue": float("nan")}, "the metric 'revenue' must be a finite number"),
        ({"revenue": None}, "give a reward"),
        ([1], "must map names to numbers"),
        (dict.fromkeys(map(str, range(33)), 1), "at most 32 metrics"),
    ],
)
def test_the_client_raises_for_metrics_that_the_worker_would_refuse(metrics, cause):
    with pytest.raises(RefusedError, match=cause):
        checked_reward(Reward("x", "e", metrics=metrics))


def test_a_simulation_reports_the_worlds_metrics():
    result = Simulation([pick_world(world="margin")], None, Settings(rounds=2_000)).play()
    assert result.metrics["revenue"] - result.metrics["discount"] == pytest.approx(result.reward)
    assert 0 < result.metrics["refund"] < result.metrics["revenue"]


def test_traffics_metrics_add_up_to_the_worlds_rewards():
    rig, world, numbers = Rig(), pick_world(world="margin"), range(200)
    rig.apply(**world.experiment(reward={"window": "10s"}))
    track = Track("e", rig.catalog.entries["e"].experiment, world)
    for context in contexts_for([track], 0, numbers, ""):
        rig.send("contexts", to_builtins(context))
    rig.run()
    decisions = sorted(convert(rig.decisions, list[Decision]), key=lambda made: int(made.id))
    rig.run(9_500)
    for _, reward in rewards_for(track, 0, numbers, decisions):
        rig.send("rewards", to_builtins(reward))
    rig.finish()
    played = world.play(0, numbers, [decision.arm for decision in decisions])
    assert not rig.dead_letters
    assert sum(outcome["reward"] for outcome in rig.outcomes) == pytest.approx(played.reward.sum())
    for name, values in played.metrics.items():
        total = sum(outcome["metrics"][name] for outcome in rig.outcomes)
        assert total == pytest.approx(values.sum())
