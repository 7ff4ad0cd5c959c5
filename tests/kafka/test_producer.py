import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest
from aiokafka import AIOKafkaClient, errors

from armstream.runtime.kafka.cluster import OUTAGE
from armstream.runtime.kafka.transport import open_transport
from armstream.runtime.settings import WorkerSettings
from testkit import topics
from testkit.proxy import ADD_PARTITIONS, END_TRANSACTION, PRODUCE, Proxy

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def shared(cluster):
    return WorkerSettings(brokers=cluster.brokers, prefix=cluster.connection().prefix)


@asynccontextmanager
async def fence(settings, slot):
    async with open_transport(settings, settings.topics) as transport:
        await transport.fence(slot)
        yield transport


def step(settings, owner, decisions=()):
    records = {(settings.topics.state, 0): [(b"owner", owner)]}
    return records | ({(settings.topics.decisions, 0): decisions} if decisions else {})


def test_a_fenced_writer_writes_nothing_and_fails_in_a_way_that_its_runner_survives(connection):
    settings = WorkerSettings(brokers=connection.brokers, prefix=connection.prefix)

    async def take_over():
        async with fence(settings, 0) as old, fence(settings, 0) as new:
            for _ in range(2):
                with pytest.raises(OUTAGE):
                    await old.commit(step(settings, b"old"))
            await new.commit(step(settings, b"new"))

    asyncio.run(take_over())
    assert [it.value for it in topics.records(connection, connection.topics.state)] == [b"new"]


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_records_are_written_once_and_in_order_when_every_other_message_is_lost(
    connection, monkeypatch, lost
):
    settings = WorkerSettings(brokers=connection.brokers, prefix=connection.prefix)
    real, attempts = AIOKafkaClient.send, Counter()
    kinds = {"InitProducerId", "AddPartitionsToTxn", "Produce", "EndTxn"}

    async def send(self, node, request, **options):
        kind = type(request).__name__.removesuffix("Request")
        attempts[kind] += 1
        if kind not in kinds or attempts[kind] % 2 == 0:
            return await real(self, node, request, **options)
        if lost == "answer":
            await real(self, node, request, **options)
        raise errors.KafkaConnectionError

    # Each step is three batches.
    steps = [[(b"%d-%d" % (turn, at), bytes(100_000)) for at in range(20)] for turn in range(3)]

    async def write():
        for writes in steps:
            async with fence(settings, 0) as writer:
                await writer.commit(step(settings, b"owner", writes))

    monkeypatch.setattr(AIOKafkaClient, "send", send)
    asyncio.run(write())
    assert all(attempts[kind] >= 2 for kind in kinds)
    written = topics.records(connection, connection.topics.decisions)
    assert [it.key for it in written] == [key for writes in steps for key, _ in writes]
    assert len(list(topics.records(connection, connection.topics.state))) == len(steps)


@pytest.fixture
def proxied(connection):
    """A proxy, and the settings of a worker that goes through it."""
    with Proxy(connection.brokers) as proxy:
        yield proxy, WorkerSettings(brokers=proxy.brokers, prefix=connection.prefix)


def hold_back_one(proxy, kind):
    """Break the connection of the next request of that kind. The returned list gets the request."""
    held = []

    def relay(request):
        if request.kind != kind or held:
            return request.deliver()
        held.append(request)

    proxy.relay = relay
    return held


@pytest.mark.parametrize("kind", [END_TRANSACTION, ADD_PARTITIONS, PRODUCE])
def test_a_request_that_arrives_during_the_next_transaction_does_not_tear_it(
    connection, proxied, kind
):
    proxy, settings = proxied
    held = hold_back_one(proxy, kind)
    large = [(b"%d" % number, bytes(600_000)) for number in range(2)]

    def deliver_the_held_one_after_a_produce(request):
        answer = request.deliver()
        if request.kind == PRODUCE and held:
            held.pop().deliver_late()
            # The broker takes a moment to end a transaction in its partitions.
            time.sleep(0.3)
        return answer

    async def write():
        async with fence(settings, 0) as writer:
            await writer.commit(step(settings, b"first"))
            assert held
            proxy.relay = deliver_the_held_one_after_a_produce
            with suppress(*OUTAGE):
                return await writer.commit(step(settings, b"second", large))
        # As a runner does, once its restore has shown that the step was not committed.
        async with fence(settings, 0) as writer:
            await writer.commit(step(settings, b"second", large))

    asyncio.run(write())
    assert not held
    states = topics.records(connection, connection.topics.state)
    assert [record.value for record in states] == [b"first", b"second"]
    decisions = topics.records(connection, connection.topics.decisions)
    assert [record.key for record in decisions] == [b"0", b"1"]


def test_a_writer_whose_commit_went_unanswered_does_not_fence_the_next_owner(connection, proxied):
    proxy, settings = proxied
    hold_back_one(proxy, END_TRANSACTION)

    async def take_over():
        async with fence(settings, 0) as old:
            await old.commit(step(settings, b"old"))
            async with fence(settings, 0) as new:
                for _ in range(2):
                    with pytest.raises(OUTAGE):
                        await old.commit(step(settings, b"zombie"))
                    await new.commit(step(settings, b"new"))

    asyncio.run(take_over())
    states = topics.records(connection, connection.topics.state)
    assert [record.value for record in states] == [b"old", b"new", b"new"]


def test_no_request_is_larger_than_event_hubs_takes(connection, proxied):
    proxy, settings = proxied
    sizes = []
    proxy.relay = lambda request: sizes.append(len(request.frame)) or request.deliver()
    writes = [(b"%d" % number, bytes(100_000)) for number in range(12)]

    async def write():
        async with fence(settings, 0) as writer:
            await writer.commit({(settings.topics.state, number): writes for number in range(4)})

    asyncio.run(write())
    assert max(sizes) <= 1_046_528
    written = list(topics.records(connection, connection.topics.state))
    for number in range(4):
        assert [(it.key, it.value) for it in written if it.partition == number] == writes


def test_nothing_is_committed_if_one_batch_is_refused(connection):
    settings = WorkerSettings(brokers=connection.brokers, prefix=connection.prefix)

    async def write():
        out = step(settings, b"refused", [(b"id", bytes(20_000_000))])
        async with fence(settings, 0) as writer:
            with pytest.raises(errors.MessageSizeTooLargeError):
                await writer.commit(out)
        async with fence(settings, 0) as writer:
            await writer.commit(step(settings, b"next"))

    asyncio.run(write())
    assert [it.value for it in topics.records(connection, connection.topics.state)] == [b"next"]


@pytest.mark.parametrize("turns", range(1, 16))
def test_a_writer_closes_cleanly_wherever_the_process_is_held_up(shared, turns):
    """A timeout that fires inside aiokafka's own closing must not look like a cancellation."""

    async def close_through_a_pause():
        loop = asyncio.get_running_loop()

        def pause_after(left):
            if left:
                loop.call_soon(pause_after, left - 1)
            else:
                loop.time = lambda: time.monotonic() + 5

        async with fence(shared, turns) as writer:
            await writer.commit(step(shared, b"paused"))
            pause_after(turns)
        await asyncio.sleep(0.01)
        return len(asyncio.all_tasks())

    assert asyncio.run(close_through_a_pause()) == 1
