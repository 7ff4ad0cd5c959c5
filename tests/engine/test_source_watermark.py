from armstream.engine.join.watermark import SourceMarks, Watermarks
from testkit.engine import TOPICS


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


def test_rewards_then_pass_through_relay_once_and_contexts_twice():
    watermarks, relay = Watermarks(TOPICS), (TOPICS.relay, 0)
    sources, seen = {"orders": (1_000, 1), "carts": (1_000, 2)}, []
    # Each time, the slots have read what `relay` had the time before, and have relayed more.
    for turn in range(3):
        watermarks.observe(2_000 + turn, {relay: turn + 1}, {relay: turn}, sources)
        seen.append(watermarks.current.sources)
    assert [(it["orders"], it["carts"]) for it in seen] == [(0, 0), (1_000, 0), (1_000, 1_000)]
