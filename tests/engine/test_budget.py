"""What one step does is bounded, and many experiments keep up."""

from armstream.engine.budget import Budget
from testkit.engine import Rig


def test_closing_is_bounded_by_expanded_bytes():
    rig = Rig(1)
    rig.apply(arms=["a"])
    for id in range(50):
        rig.context(id, meta="x" * 200_000)
    rig.run()
    rig.budget = Budget(size=1_000_000)
    rig.now += 10**6
    rig.tick()
    rig.step(0)
    assert 0 < len(rig.outcomes) <= 6
    rig.run()
    assert len(rig.outcomes) == 50


def test_hundreds_of_busy_experiments_are_saved_within_a_second():
    rig = Rig(1)
    for number in range(300):
        rig.apply(f"e{number}", arms=["a"])
        rig.context(1, f"e{number}")
    for _ in range(5):
        rig.run(200)
    assert len(rig.snapshots.latest) == 300


def test_a_pause_ends_every_lock_at_once_and_deletes_them_in_steps():
    rig = Rig(1)
    rig.apply(arms=["a"], lock="1h")
    for id in range(50):
        rig.context(id, unit=id)
    rig.run()
    rig.budget = Budget(rows=10)
    for paused in (True, False):
        rig.apply(arms=["a"], lock="1h", paused=paused)
        rig.step(0)
    assert len(rig.slots[0].shard.locks) == 30
    for id in range(50):
        rig.context(f"again-{id}", unit=id)
    rig.run()
    assert {it["reason"] for it in rig.decisions} == {"policy"}
