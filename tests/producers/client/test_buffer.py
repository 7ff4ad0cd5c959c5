import random

from armstream.connect.producer import Outgoing
from armstream_producers.client.sending.buffer import Buffer


def record(topic, id):
    return Outgoing(topic, str(id), b"{}", time=0, size=10)


def ids(records, topic):
    return [int(it.id) for it in records if it.topic == topic]


def test_a_full_buffer_drops_new_decisions_with_their_rewards():
    dropped = []
    buffer = Buffer(200, dropped.append)
    for id in range(100):
        buffer.add_decision(("e", str(id)), record("contexts", id))
        buffer.add_reward(("e", str(id)), record("rewards", id))
    kept = buffer.take(10_000)
    assert ids(kept, "contexts") == ids(kept, "rewards") == list(range(8))
    assert ids(dropped, "contexts") == ids(dropped, "rewards") == list(range(8, 100))


def test_rewards_of_decisions_that_have_left_push_out_waiting_ones():
    dropped = []
    buffer = Buffer(100, dropped.append)
    for id in range(7):
        buffer.add_decision(("e", str(id)), record("contexts", id))
    for id in range(100, 111):
        buffer.add_reward(("e", str(id)), record("rewards", id))
    assert ids(buffer.take(10_000), "rewards") == list(range(100, 110))
    assert (ids(dropped, "contexts"), ids(dropped, "rewards")) == ([6, 5, 4, 3, 2, 1, 0], [110])


def test_in_any_order_a_decision_is_kept_only_with_all_its_rewards():
    rng, dropped, sent, added = random.Random(1), [], [], 0
    buffer = Buffer(3_000, dropped.append)
    for id in range(5_000):
        buffer.add_decision(("e", str(id)), record("contexts", id))
        rewarded = [rng.randint(max(id - 50, 0), id) for _ in range(rng.randrange(5))]
        for earlier in rewarded:
            buffer.add_reward(("e", str(earlier)), record("rewards", earlier))
        added += 1 + len(rewarded)
        if rng.random() < 0.01:
            sent += buffer.take(500)
    rest = buffer.take(10_000)
    sent += rest
    assert len(rest) <= 300
    assert len(sent) + len(dropped) == added
    assert len(ids(dropped, "contexts")) > 1_000
    assert set(ids(sent, "contexts")).isdisjoint(ids(dropped, "rewards"))
    assert set(ids(sent, "rewards")) <= set(ids(sent, "contexts"))
