"""The feed, over a broker in memory."""

from armstream.runtime.feed import Feed
from testkit.memory import TOPICS, MemoryKafka, MemoryTransport


class RacingTransport(MemoryTransport):
    """Kafka notes where a partition ends before it reads, so an answer may go past that end."""

    async def fetch(self, wanted, seconds, *, linger):
        answers = await super().fetch(wanted, seconds, linger=linger)
        return {at: answer._replace(stable_end=wanted[at]) for at, answer in answers.items()}


async def test_records_past_the_end_that_their_answer_gives_are_handed_out():
    kafka = MemoryKafka()
    feed = Feed(RacingTransport(kafka))
    await feed.open([(TOPICS.rewards, 0)])
    kafka.send(TOPICS.rewards, [1, 2])
    await feed.fill(seconds=0)
    assert [record.key for record in feed.take_some()] == [b"1", b"2"]
    assert feed.positions == {(TOPICS.rewards, 0): 2}
