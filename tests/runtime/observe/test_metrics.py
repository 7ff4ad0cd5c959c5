import asyncio

import msgspec

from armstream.formats.snapshots import part_key, split
from armstream.runtime.observe.unreadable import log_unreadable
from testkit.memory import TOPICS, MemoryWorker


async def learn(kafka):
    """Teach a worker ten rewards of 0.5. Returns it, and the mean that it exports."""
    kafka.apply("one", arms=["a"], reward={"window": "1h", "learn": "on_reward", "default": None})
    kafka.send(TOPICS.contexts, range(10), experiment="one")
    kafka.send(TOPICS.rewards, range(10), experiment="one", reward=0.5)
    async with MemoryWorker(kafka) as worker:
        outcomes = 'armstream_arm_outcomes{experiment="one",arm="a"}'
        await worker.until(lambda: worker.metric(outcomes) == 10)
        return worker, worker.metric('armstream_arm_mean_reward{experiment="one",arm="a"}')


async def test_an_arms_mean_reward_is_exported(kafka):
    _, mean = await learn(kafka)
    assert mean == 0.5


async def test_an_unreadable_model_is_exported_and_logged_once_by_name(kafka, caplog):
    worker, _ = await learn(kafka)
    snapshot = worker.services.shared.snapshots.latest["one"]
    [damaged] = split(msgspec.structs.replace(snapshot, model=b"damaged"))
    kafka.append(TOPICS.policies, part_key("one", 0), damaged)
    async with MemoryWorker(kafka) as worker:
        logger = asyncio.create_task(log_unreadable(worker.services.shared.models))
        kafka.send(TOPICS.contexts, range(10, 20), experiment="one")
        await worker.until(lambda: "cannot open" in caplog.text)
        assert worker.metric('armstream_model_unreadable{experiment="one"}') == 1
        logger.cancel()
    assert caplog.text.count("cannot open the model of one") == 1
