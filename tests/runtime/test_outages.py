"""Rewards that happened in time, and that an outage kept from Kafka."""

import pytest

from armstream.runtime import clock, progress
from testkit.memory import TOPICS, MemoryWorker

IDS = range(100)
DELAYED = 'armstream_rewards_delayed{experiment="e"}'


class Clock:
    """The workers' wall clock, which a test can put forward."""

    def __init__(self):
        self._real, self._ahead = clock.time.time_ns, 0

    def __call__(self):
        return self._real() + self._ahead

    def skip(self, seconds):
        self._ahead += seconds * 10**9

    async def run(self, worker, seconds):
        """Let time pass in steps, and the worker look at Kafka after each."""
        for _ in range(seconds):
            self.skip(1)
            await looks_again(worker)


@pytest.fixture
def wall(monkeypatch, kafka):
    kafka.apply(reward={"window": "5s", "grace": "1s"})
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.002)
    monkeypatch.setattr(clock.time, "time_ns", wall := Clock())
    return wall


async def looks_again(worker):
    for _ in range(2):
        last = worker.services.progress.last_contact
        await worker.until(lambda last=last: worker.services.progress.last_contact > last)


async def decide(kafka, worker):
    """Returns a time within the decisions' windows."""
    kafka.send(TOPICS.contexts, IDS)
    await worker.until(lambda: len(kafka.records[TOPICS.decisions]) == len(IDS))
    await worker.until(lambda: kafka.records[TOPICS.policies])
    return clock.now_ms()


async def statuses(kafka, worker):
    await worker.until(lambda: len(kafka.records[TOPICS.outcomes]) == len(IDS))
    return {outcome["status"] for outcome in kafka.events(TOPICS.outcomes)}


@pytest.mark.parametrize("story", ["during", "after", "twice", "frozen", "group lost"])
async def test_rewards_delivered_17_s_after_an_outage_count_whenever_the_worker_started(
    kafka, wall, story
):
    async def deliver(worker, after):
        await wall.run(worker, after)
        kafka.send(TOPICS.rewards, IDS, happened, reward=1)
        await wall.run(worker, 5)
        assert await statuses(kafka, worker) == {"rewarded"}

    async with MemoryWorker(kafka) as worker:
        happened = await decide(kafka, worker)
        if story in ("after", "frozen"):
            wall.skip(60)
            if story == "frozen":
                return await deliver(worker, after=17)
            await wall.run(worker, 5)
    if story != "after":
        wall.skip(60)
    if story == "twice":
        async with MemoryWorker(kafka) as worker:
            await wall.run(worker, 5)
    if story == "group lost":
        kafka.group_offsets, kafka.contact = {}, None
    async with MemoryWorker(kafka) as worker:
        await deliver(worker, after=12 if story in ("after", "twice") else 17)


async def test_a_quick_restart_delays_no_outcome(kafka, wall):
    async with MemoryWorker(kafka) as worker:
        await decide(kafka, worker)
    async with MemoryWorker(kafka) as worker:
        await wall.run(worker, 7)
        assert worker.services.progress.watermarks.current.rewards > clock.now_ms() - 2_000


async def test_rewards_of_an_application_that_was_cut_off_are_counted_as_delayed(kafka, wall):
    async with MemoryWorker(kafka) as worker:
        happened = await decide(kafka, worker)
        await wall.run(worker, 8)
        assert await statuses(kafka, worker) == {"defaulted"}
        kafka.send(TOPICS.rewards, IDS, happened, reward=1)
        kafka.send(TOPICS.rewards, [-1], reward=1)
        await worker.until(lambda: worker.metric('armstream_waiting_rewards{slot="0"}') == 101)
        wall.skip(120)
        await wall.run(worker, 22)
        await worker.until(lambda: worker.metric(DELAYED))
        assert worker.metric(DELAYED) == 100
        labels = 'experiment="e",cause="delayed",problem="Rewards reach Kafka too late"'
        assert worker.metric(f"armstream_problem{{{labels}}}") == 1
    letters = kafka.events(TOPICS.dead_letters)
    assert [letter["reason"] for letter in letters] == ["unmatched"] * 101
    assert sum("cut off" in letter["detail"] for letter in letters) == 100
