"""What a slot takes into a step, on the in-memory transport."""

import pytest

from armstream.engine.budget import Budget
from armstream.engine.slot import Slot
from armstream.runtime.clock import now_ms
from armstream.runtime.inputs import Inputs, input_topics
from armstream.runtime.sources.inputs import SourceInputs
from armstream_schemas import ArmstreamError
from testkit.memory import FETCH_ROWS, TOPICS, MemoryTransport, MemoryWorker

YEAR_2100 = 4_102_444_800_000


async def batches(kafka, count, budget, experiments=1, **settings):
    services, transport = MemoryWorker(kafka, **settings).services, MemoryTransport(kafka)
    slot = Slot(0, TOPICS, services.shared, {})
    sources = SourceInputs(services.settings, slot, 1, services.sources)
    inputs = Inputs(services.settings, slot, transport, sources)
    await inputs.assign(transport.partitions(*input_topics(TOPICS)))
    taken = []
    for _ in range(count):
        await inputs.gather(0, budget, experiments)
        taken.append(inputs.take()[0])
    return taken


@pytest.mark.parametrize(
    ("topic", "budget", "count"),
    [
        ("contexts", Budget(rows=7), 7),
        ("rewards", Budget(rows=7), 7),
        ("contexts", Budget(size=2_500), 3),
        ("contexts", Budget(rows=1, size=1), 1),
        ("relay", Budget(rows=25), 3),
        ("updates", Budget(rows=25), 3),
    ],
)
async def test_a_batch_is_bounded_by_rows_and_by_size(kafka, topic, budget, count):
    for _ in range(30):
        kafka.append(getattr(TOPICS, topic), None, bytes(1_000))
    offsets = [
        [it.offset for it in getattr(batch, topic)] for batch in await batches(kafka, 2, budget)
    ]
    assert offsets == [list(range(count)), list(range(count, 2 * count))]


async def test_a_backlog_of_many_experiments_is_taken_in_full_batches(kafka):
    kafka.send(TOPICS.contexts, range(30_000))
    [batch] = await batches(kafka, 1, Budget(), experiments=1_000)
    assert len(batch) == Budget().rows > FETCH_ROWS


async def test_in_a_backlog_rewards_follow_their_contexts_closely(kafka):
    for id in range(1_000):
        kafka.send(TOPICS.contexts, [id], timestamp=1 + id // 10, meta="x" * 500)
        kafka.send(TOPICS.rewards, [id], timestamp=1 + id // 10, reward=1)
    contexts = rewards = 0
    for batch in await batches(kafka, 12, Budget(size=50_000)):
        contexts, rewards = contexts + len(batch.contexts), rewards + len(batch.rewards)
        assert contexts - len(batch.contexts) - 10 <= rewards <= contexts
    assert rewards == 1_000


@pytest.mark.parametrize(("context_time", "reward_time"), [(-1, None), (None, YEAR_2100), (5, 5)])
async def test_wild_timestamps_hold_rewards_for_a_few_steps_only(kafka, context_time, reward_time):
    kafka.send(TOPICS.contexts, range(1_000), timestamp=context_time)
    kafka.send(TOPICS.rewards, range(10), timestamp=reward_time, reward=1)
    assert sum(len(it.rewards) for it in await batches(kafka, 6, Budget(rows=10))) == 10


async def test_a_paused_slot_holds_no_rewards(kafka):
    kafka.send(TOPICS.contexts, range(100))
    kafka.send(TOPICS.rewards, range(10), timestamp=now_ms() + 1_000, reward=1)
    [batch] = await batches(kafka, 1, Budget(), max_pending=10)
    assert (len(batch.contexts), len(batch.rewards)) == (10, 10)


@pytest.mark.parametrize("count", [5, 10, 15])
async def test_a_topic_made_again_stops_the_worker_until_it_may_be_read_from_its_start(
    kafka, count
):
    decisions = kafka.records[TOPICS.decisions]
    kafka.send(TOPICS.contexts, range(10))
    for when in ("while it runs", "at its next start"):
        async with MemoryWorker(kafka) as worker:
            if when == "while it runs":
                await worker.until(lambda: len(decisions) == 10)
                kafka.remake(TOPICS.contexts)
                kafka.send(TOPICS.contexts, range(10, 10 + count))
            with pytest.raises(ArmstreamError, match=r"contexts: it was deleted.*--skip-lost"):
                await worker.until(lambda: len(decisions) > 10)
    async with MemoryWorker(kafka, skip_lost_input=True) as worker:
        await worker.until(lambda: len(decisions) >= 10 + count)
    kafka.send(TOPICS.contexts, [10 + count])
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: len(decisions) > 10 + count)
    assert [int(it["id"]) for it in kafka.events(TOPICS.decisions)] == list(range(11 + count))


async def test_the_watermark_neither_trusts_nor_awaits_the_offsets_of_a_deleted_topic(kafka):
    kafka.send(TOPICS.rewards, range(10), reward=1)
    async with MemoryWorker(kafka, skip_lost_input=True) as worker:
        progress, real = worker.services.progress, kafka.commit
        await worker.until(lambda: kafka.group_offsets.get((TOPICS.rewards, 0)) == 10)

        def refuse(_):
            raise TimeoutError

        kafka.commit = refuse
        kafka.remake(TOPICS.rewards)
        kafka.send(TOPICS.rewards, range(10, 15), reward=1)
        remade = now_ms()
        await worker.until(lambda: progress.ends[TOPICS.rewards, 0] == 5)
        assert progress.watermarks.current.rewards < remade
        kafka.commit = real
        await worker.until(lambda: progress.watermarks.current.rewards > remade)


async def test_experiments_are_read_again_if_their_topic_is_made_again(kafka):
    async with MemoryWorker(kafka) as worker:
        entries = worker.services.shared.catalog.entries
        await worker.until(lambda: "e" in entries)
        kafka.remake(TOPICS.experiments)
        kafka.apply("first")
        kafka.apply("second")
        await worker.until(lambda: "second" in entries)
    assert "first" in entries
