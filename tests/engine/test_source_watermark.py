from armstream.engine.join.watermark import CONTEXT_HOPS, SourceMarks, Watermarks
from armstream_schemas import slot_of
from testkit.engine import TOPICS, Rig


def test_a_sources_time_waits_for_every_partition_and_stands_still_after_an_outage():
    marks, ends = SourceMarks("shop"), {("shop", 0): 5, ("shop", 1): 3}
    marks.observe(1_000, ends, {("shop", 0): 5})
    assert marks.time == 0
    marks.observe(2_000, ends, ends)
    marks.interrupt()
    marks.observe(5_000, ends, ends)
    assert marks.time == 2_000
    marks.observe(8_000, ends, ends)
    assert marks.time == 8_000


def test_rewards_then_pass_through_relay_once_and_contexts_three_times():
    watermarks, relay = Watermarks(TOPICS), (TOPICS.relay, 0)
    sources, seen = {"orders": (1_000, 1), "carts": (1_000, CONTEXT_HOPS)}, []
    # Each time, the slots have read what `relay` had the time before, and have relayed more.
    for turn in range(4):
        watermarks.observe(2_000 + turn, {relay: turn + 1}, {relay: turn}, sources)
        seen.append(watermarks.current.sources)
    assert [times["orders"] for times in seen] == [0, 1_000, 1_000, 1_000]
    assert [times["carts"] for times in seen] == [0, 0, 0, 1_000]


def test_the_watermark_waits_for_a_locked_context_that_takes_the_longest_way():
    rig = Rig()
    rig.apply(arms=["a", "b"], lock="1h")
    of_id = slot_of(b"x", 3)
    unit = next(unit for unit in "uvwxyz" if slot_of(unit.encode(), 3) != of_id)
    of_unit = slot_of(unit.encode(), 3)
    rig.context("x", unit=unit, partition=of_unit)
    for slot in of_unit, of_id, of_unit, of_id:
        rig.tick()
        assert (rig.watermarks.current.contexts, rig.decisions) == (0, [])
        rig.step(slot)
    rig.tick()
    assert (rig.watermarks.current.contexts, len(rig.decisions)) == (rig.now, 1)
