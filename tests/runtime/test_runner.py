"""Fencing, aborts and restores, on the in-memory transport."""

import time

import pytest

from armstream.engine.budget import OverBudget
from armstream.engine.slot import Slot
from armstream.results.report_cache import ReportCache
from armstream.runtime import runner
from armstream.runtime.observe import metrics
from testkit.memory import TOPICS, MemoryWorker

CONTEXT_LAG = 'armstream_input_lag{slot="0",topic="contexts"}'
PULLS = 'armstream_arm_pulls{experiment="e",arm="a"}'


def ids(kafka, topic):
    return sorted(int(event["id"]) for event in kafka.events(topic))


def has(kafka, topic, count):
    return lambda: len(kafka.records[topic]) >= count


def decisions_in(records):
    return len(records.get((TOPICS.decisions, 0), ()))


async def test_a_new_owner_restores_pending_decisions_and_offsets(kafka):
    kafka.send(TOPICS.contexts, range(20))
    async with MemoryWorker(kafka) as worker:
        await worker.until(has(kafka, TOPICS.decisions, 20))
    kafka.send(TOPICS.rewards, range(20), reward=1)
    async with MemoryWorker(kafka) as worker:
        await worker.until(has(kafka, TOPICS.outcomes, 20))
    assert ids(kafka, TOPICS.decisions) == ids(kafka, TOPICS.outcomes) == list(range(20))


async def test_a_fenced_owner_writes_nothing_and_fences_back_only_when_the_group_says(kafka):
    async with MemoryWorker(kafka) as old:
        await old.until(lambda: old.runner.slot)
        async with MemoryWorker(kafka) as new:
            await new.until(lambda: new.runner.slot)
            kafka.send(TOPICS.contexts, range(20))
            await old.until(lambda: old.times_asked > 3 and kafka.records[TOPICS.decisions])
            assert (old.runner.slot, kafka.epochs[0]) == (None, 2)
        kafka.owner = old
        kafka.send(TOPICS.contexts, range(20, 40))
        await old.until(has(kafka, TOPICS.decisions, 40))
    assert ids(kafka, TOPICS.decisions) == list(range(40))


@pytest.mark.parametrize("was_committed", [False, True])
async def test_a_commit_whose_effect_is_unknown_takes_effect_once(kafka, was_committed):
    real = kafka.commit

    def fail_once(records):
        kafka.commit = real
        if was_committed:
            real(records)
        raise TimeoutError

    kafka.commit = fail_once
    kafka.send(TOPICS.contexts, range(50))
    kafka.send(TOPICS.rewards, range(50), reward=1)
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: worker.services.counters.restores == 2)
        kafka.send(TOPICS.contexts, [50])
        kafka.send(TOPICS.rewards, [50], reward=1)
        await worker.until(has(kafka, TOPICS.outcomes, 51))
    assert ids(kafka, TOPICS.decisions) == ids(kafka, TOPICS.outcomes) == list(range(51))


async def test_state_that_lacks_a_row_is_not_worked_from(kafka, caplog):
    kafka.send(TOPICS.contexts, range(5))
    async with MemoryWorker(kafka) as worker:
        await worker.until(has(kafka, TOPICS.decisions, 5))
    row = next(it for it in kafka.records[TOPICS.state] if it.key != b"position")
    kafka.append(TOPICS.state, row.key, None)
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: worker.times_asked > 1)
    assert worker.services.counters.restores == 0
    assert "rows of state" in caplog.records[-1].fields["cause"]


async def test_steps_shrink_until_they_commit_and_then_grow_back(kafka):
    real = kafka.commit

    def refuse_large(records):
        if decisions_in(records) > 10 and len(kafka.records[TOPICS.decisions]) < 20:
            raise TimeoutError
        return real(records)

    kafka.commit = refuse_large
    kafka.send(TOPICS.contexts, range(3_000))
    async with MemoryWorker(kafka) as worker:
        await worker.until(has(kafka, TOPICS.decisions, 3_000))
    assert ids(kafka, TOPICS.decisions) == list(range(3_000))
    assert max(map(decisions_in, kafka.transactions)) > 500


async def test_a_step_over_its_budget_is_retried_smaller_with_no_new_fence(kafka, monkeypatch):
    real = Slot.step

    def step(self, intake, read, now, watermark, budget):
        out = real(self, intake, read, now, watermark, budget)
        if len(out.decisions) > 10:
            raise OverBudget
        return out

    monkeypatch.setattr(Slot, "step", step)
    kafka.send(TOPICS.contexts, range(60))
    async with MemoryWorker(kafka) as worker:
        await worker.until(has(kafka, TOPICS.decisions, 60))
    assert ids(kafka, TOPICS.decisions) == list(range(60))
    assert (kafka.epochs[0], worker.times_asked) == (1, 0)


async def test_a_slot_writes_nothing_until_a_throttle_is_over(kafka, caplog):
    real, times = kafka.commit, []

    def throttle(records):
        times.append(time.monotonic())
        return real(records) + 0.2 * (len(times) == 1)

    kafka.commit = throttle
    kafka.send(TOPICS.contexts, range(1_000))
    async with MemoryWorker(kafka) as worker:
        await worker.until(has(kafka, TOPICS.decisions, 1_000))
    assert times[1] - times[0] >= 0.19
    assert "a quota slows the slot" in caplog.text


async def test_while_commits_fail_the_lag_stays_and_restores_are_no_progress(kafka):
    def refuse(_):
        raise TimeoutError

    real, kafka.commit = kafka.commit, refuse
    kafka.send(TOPICS.contexts, range(30))
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: worker.times_asked >= 2)
        last_progress = worker.runner.last_progress
        await worker.until(lambda: worker.times_asked >= 10 and worker.services.progress.ends)
        assert (worker.runner.last_progress, worker.metric(CONTEXT_LAG)) == (last_progress, 30)
        kafka.commit = real
        await worker.until(lambda: worker.metric(CONTEXT_LAG) == 0)
        assert worker.runner.last_progress > last_progress


async def test_a_slot_with_nothing_to_do_makes_progress(kafka):
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: kafka.transactions)
        since = time.monotonic()
        await worker.until(lambda: worker.runner.last_progress > since)
    assert len(kafka.transactions) == 1


async def test_a_worker_that_was_frozen_exports_no_ledger_until_it_has_caught_up(
    kafka, monkeypatch
):
    kafka.send(TOPICS.contexts, range(50))
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: worker.metric(PULLS))
        real = time.monotonic
        monkeypatch.setattr(runner.time, "monotonic", lambda: real() + 11)
        assert worker.metric(PULLS) is None
        await worker.until(lambda: worker.metric(PULLS))


async def test_a_slow_scrape_does_not_add_to_the_age_of_a_model(kafka, monkeypatch):
    kafka.send(TOPICS.contexts, range(20))
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: worker.metric(PULLS))
        saved = worker.services.shared.snapshots.latest["e"].time
        clock, scrape = [saved + 500], ReportCache.scrape

        def slowly(*arguments):
            clock[0] += 3_000
            return scrape(*arguments)

        monkeypatch.setattr(metrics, "now_ms", lambda: clock[0])
        monkeypatch.setattr(ReportCache, "scrape", slowly)
        assert worker.metric('armstream_model_age_seconds{experiment="e"}') == 0.5
