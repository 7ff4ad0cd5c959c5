"""What the sender queues, put through the engine with no broker between them."""

from unittest.mock import patch

from armstream_producers.client.sending.sender import Sender
from armstream_schemas import Connection, Reward
from testkit.engine import START, Rig


def test_a_reward_that_is_sent_on_a_whole_second_goes_to_no_later_decision():
    rig, sender, second = Rig(), Sender(Connection()), START + 1_000
    rig.apply(arms=["a", "b"], reward={"by_unit": "last"})
    rig.context("before", unit="ann")
    rig.run()

    with patch("time.time_ns", return_value=second * 1_000_000):
        sender.send(Reward(None, "e", 1, unit="ann", time=second))
    [record] = sender.buffer.take(10_000)
    rig.now = second + 50
    rig.send("rewards", record.value, timestamp=record.time)
    rig.run(400)
    rig.context("after", unit="ann")
    rig.run()
    rig.finish()

    assert [outcome["id"] for outcome in rig.outcomes if outcome["reward"]] == ["before"]
