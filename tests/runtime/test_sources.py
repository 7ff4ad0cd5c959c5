"""Sources in the runner, on the in-memory transport."""

import json
from datetime import UTC, datetime

import pytest

from armstream.runtime import progress
from armstream.runtime.clock import now_ms
from armstream.runtime.sources import inputs, watch
from testkit import orders
from testkit.memory import TOPICS, MemoryWorker
from testkit.schema_registry import SchemaRegistry

BY_ID = {"experiments": ["e"], "id": "id", "reward": "paid"}
CARTS = {"topic": "shop", "contexts": {"experiment": "e", "id": "id"}}
STUCK = 'armstream_source_stuck{source="orders"}'


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    for module in (watch, inputs):
        monkeypatch.setattr(module, "TICK_SECONDS", 0.01)
        monkeypatch.setattr(module, "RETRY_SECONDS", 0.02)


def shop(kafka, ids, **fields):
    for id in ids:
        kafka.append("shop", b"key", json.dumps({"id": id, **fields}).encode())


def ids(kafka, topic):
    return sorted(int(it["id"]) for it in kafka.events(topic))


def fate(worker, fate, name="e"):
    labels = f'experiment="{name}",source="orders",fate="{fate}"'
    return worker.metric(f"armstream_source_records{{{labels}}}")


async def test_two_sources_read_one_topic_exactly_once_through_failed_commits(kafka):
    kafka.apply_source("carts", **CARTS)
    kafka.apply_source("orders", topic="shop", rewards=BY_ID)
    shop(kafka, range(2_000), paid=1)
    commit, tries = kafka.commit, iter(range(10**6))

    def fail_sometimes(records):
        """One fails before it is written, and one after."""
        if (number := next(tries)) != 2:
            commit(records)
        if number in (2, 4):
            raise ConnectionError
        return 0

    kafka.commit = fail_sometimes
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: fate(worker, "credited") == 2_000)
        assert (fate(worker, "read"), fate(worker, "duplicate")) == (2_000, 0)
        assert worker.services.counters.restores == 3
    assert ids(kafka, TOPICS.decisions) == ids(kafka, TOPICS.outcomes) == list(range(2_000))


async def test_an_edited_source_keeps_its_place_and_a_new_epoch_starts_anew(kafka):
    kafka.apply_source("carts", **CARTS)
    shop(kafka, [1], other=10)
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: ids(kafka, TOPICS.decisions) == [1])
        edited = {"topic": "shop", "contexts": {"experiment": "e", "id": "other"}}
        kafka.apply_source("carts", **edited)
        watches = worker.services.sources
        await worker.until(lambda: watches.current["carts"].stored.source.contexts.id == "other")
        shop(kafka, [2], other=20)
        await worker.until(lambda: ids(kafka, TOPICS.decisions) == [1, 20])
        kafka.apply_source("carts")
        kafka.apply_source("carts", epoch=2, **edited)
        await worker.until(lambda: ids(kafka, TOPICS.decisions) == [1, 10, 20, 20])
        assert [at for at in worker.runner.slot.offsets if "carts" in at[0]] == [
            ("source/2/carts", 0)
        ]


async def test_a_later_releases_source_keeps_its_place_and_its_windows_wait(kafka):
    def edit_with_a_later_release():
        key, value = (last := kafka.records[TOPICS.experiments][-1]).key, json.loads(last.value)
        value["source"]["format"] = "thrift"
        kafka.append(TOPICS.experiments, key, json.dumps(value).encode())

    for name in ("e", "free"):
        kafka.apply(name, reward={"window": "50ms"})
    kafka.apply_source("orders", topic="shop", rewards=BY_ID)
    shop(kafka, [1], paid="junk")
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: kafka.events(TOPICS.dead_letters))
        edit_with_a_later_release()
        await worker.until(lambda: worker.metric(STUCK))
    # Compaction leaves only the definition that it cannot read.
    kafka.records[TOPICS.experiments][-2].value = None
    shop(kafka, [7], paid=1)
    for name in ("e", "free"):
        kafka.send(TOPICS.contexts, [7], experiment=name)
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: worker.metric(STUCK) and kafka.events(TOPICS.outcomes))
        assert [it["experiment"] for it in kafka.events(TOPICS.outcomes)] == ["free"]
        assert "upgrade the worker" in worker.services.sources.current["orders"].problems[None]
        kafka.apply_source("orders", topic="shop", rewards=BY_ID)
        await worker.until(lambda: kafka.events(TOPICS.outcomes)[1:])
    assert kafka.events(TOPICS.outcomes)[1]["status"] == "rewarded"
    assert len(kafka.events(TOPICS.dead_letters)) == 1


async def test_a_registry_that_is_down_holds_only_its_sources_experiment(kafka, caplog):
    for name in ("fed", "free"):
        kafka.apply(name, reward={"window": "50ms"})
        kafka.send(TOPICS.contexts, [7], experiment=name)
    rewards = {"experiments": ["fed"], "id": "@", "reward": 1}
    kafka.apply_source("orders", topic="shop", format="avro", rewards=rewards)
    kafka.append("shop", None, b"\0\0\0\0\1\x0e")
    with SchemaRegistry() as registry:
        registry.add("s", {"schema": '"int"'})
        registry.down()
        async with MemoryWorker(kafka, schema_registry=registry.url) as worker:
            await worker.until(lambda: worker.metric(STUCK) and kafka.events(TOPICS.outcomes))
            assert [it["experiment"] for it in kafka.events(TOPICS.outcomes)] == ["free"]
            assert worker.metric('armstream_source_lag{source="orders"}') == 1
            registry.up()
            await worker.until(
                lambda: kafka.events(TOPICS.outcomes)[1:] and not worker.metric(STUCK)
            )
    assert kafka.events(TOPICS.outcomes)[1]["status"] == "rewarded"
    assert kafka.events(TOPICS.dead_letters) == []
    assert any(
        "cannot reach the schema registry" in it.fields.get("cause", "") for it in caplog.records
    )


@pytest.mark.parametrize("cause", ["made again: apply", "--skip-lost-input", "stays open"])
async def test_a_damaged_topic_stops_its_source_and_not_the_worker(kafka, monkeypatch, cause):
    kafka.apply_source("orders", **CARTS)
    shop(kafka, [1, 2])
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: ids(kafka, TOPICS.decisions) == [1, 2])
        if "made again" in cause:
            kafka.remake("shop")
        elif "skip" in cause:
            kafka.records["shop"].pop()
        else:
            monkeypatch.setattr(watch, "_HANGING_SECONDS", 0)
            kafka.uncommitted["shop"] = 1
        problems = worker.services.sources.current["orders"].problems
        await worker.until(lambda: any(cause in it for it in problems.values()))
        kafka.send(TOPICS.contexts, [3])
        await worker.until(lambda: ids(kafka, TOPICS.decisions) == [1, 2, 3])


async def test_a_step_stays_bounded_when_a_record_goes_to_many_experiments(kafka):
    names = [f"e{number}" for number in range(100)]
    for name in names:
        kafka.apply(name)
    kafka.apply_source("orders", topic="shop", rewards=BY_ID | {"experiments": names})
    shop(kafka, range(40), paid="secret")
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: len(kafka.records[TOPICS.dead_letters]) == 4_000)
    sizes = [len(it.get((TOPICS.dead_letters, 0), ())) for it in kafka.transactions]
    # The first step's budget is 781 rows.
    assert 0 < next(filter(None, sizes)) <= 800
    letter = kafka.events(TOPICS.dead_letters)[0]
    assert (letter["source"], letter["topic"], letter["payload_base64"]) == ("orders", "shop", "")


async def test_at_a_cap_a_source_waits_in_kafka_and_nothing_is_overloaded(kafka):
    kafka.apply(reward={"window": "40ms", "grace": "20ms", "by_unit": "last"})
    kafka.apply_source("carts", **CARTS)
    kafka.apply_source(
        "orders", topic="shop", rewards={"experiments": ["e"], "unit": "id", "reward": 1}
    )
    shop(kafka, range(30))
    async with MemoryWorker(kafka, max_pending=5, max_waiting=4) as worker:
        await worker.until(lambda: len(kafka.records[TOPICS.outcomes]) == 30)
        await worker.until(lambda: fate(worker, "without_decision") == 30)
    assert max(len(it.get((TOPICS.decisions, 0), ())) for it in kafka.transactions) == 5
    assert kafka.events(TOPICS.dead_letters) == []


@pytest.mark.parametrize(("settings", "decided"), [({}, [2]), ({"max_age": "3h"}, [1, 2])])
async def test_contexts_from_long_before_the_source_get_no_decision(kafka, settings, decided):
    kafka.apply(reward={"window": "1h"}, **settings)
    for id, minutes in ((1, 61), (2, 59)):
        kafka.append("shop", None, b'{"id": %d}' % id, now_ms() - minutes * 60_000)
    kafka.apply_source("orders", epoch=now_ms(), start="earliest", **CARTS)
    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: fate(worker, "read") == 2)
    assert ids(kafka, TOPICS.decisions) == decided
    reasons = [letter["reason"] for letter in kafka.events(TOPICS.dead_letters)]
    assert reasons == ["expired"] * (2 - len(decided))


async def test_nothing_undeclared_of_a_source_reaches_a_topic(kafka):
    number = {"min": 0, "max": 10}
    kafka.apply(
        arms="any",
        features={"n": number},
        arm_features={"price": number},
        reward={"window": "50ms"},
    )
    contexts = {
        "experiment": "e",
        "id": "id",
        "arms": "offer",
        "features": {"n": "n", "who": "who"},
    }
    kafka.apply_source("orders", topic="shop", contexts=contexts)
    kafka.apply_source("strays", topic="shop", contexts=contexts | {"experiment": "unknown"})
    kafka.apply_source("paid", topic="shop", rewards=BY_ID | {"reward": "who"})
    private = "ann@example.com"
    offer = [{"name": "a", "seller": private, "features": {"price": 1, "seller": private}}]
    for id, (n, arms) in enumerate([(1, offer), ([1], offer), (1, []), (1, private)]):
        record = {"id": id, "n": n, "who": private, "offer": arms, "unmapped": private}
        kafka.append("shop", private.encode(), json.dumps(record).encode())
    async with MemoryWorker(kafka) as worker:
        letters, outcomes = (
            kafka.records[topic] for topic in (TOPICS.dead_letters, TOPICS.outcomes)
        )
        await worker.until(lambda: outcomes and len(letters) + len(outcomes) == 12)
    assert kafka.events(TOPICS.outcomes)[0]["features"] == {"n": 1}
    assert {letter["payload_base64"] for letter in kafka.events(TOPICS.dead_letters)} == {""}
    assert private not in repr(kafka.transactions)


async def test_the_log_says_what_may_be_wrong_with_a_stored_source(kafka, caplog):
    rewards = {"experiments": ["e"], "id": "after.id", "reward": 1, "reward_id": "after.id"}
    kafka.apply_source("orders", topic="shop", rewards=rewards)
    kafka.apply_source("refunds", topic="returns", rewards=rewards | {"scale": -1})
    shop(kafka, [1], op="u", before=None, after={"id": 1})

    def logged(words):
        return any(words in record.fields.get("cause", "") for record in caplog.records)

    async with MemoryWorker(kafka) as worker:
        await worker.until(lambda: logged("REPLICA IDENTITY") and logged("'refunds' may give 'e'"))


async def test_a_time_in_whole_seconds_finds_its_decision_in_every_spelling_and_format(kafka):
    spellings = [
        lambda second: second,
        float,
        str,
        lambda second: second * 10**9,
        lambda second: datetime.fromtimestamp(second, UTC).isoformat(),
        lambda second: int(f"{datetime.fromtimestamp(second, UTC):%Y%m%d%H%M%S}"),
        lambda second: f"{datetime.fromtimestamp(second, UTC):%Y-%m-%d %H:%M}",
        lambda second: f"{datetime.fromtimestamp(second, UTC):%Y-%m-%d}",
    ]
    kafka.apply(reward={"window": "1h", "grace": "20ms", "by_unit": "last", "combine": "sum"})
    kafka.send(TOPICS.contexts, [1], unit="ann")
    for format in orders.FORMATS:
        rewards = {"experiments": ["e"], "unit": "customer.id", "reward": 1, "time": "created_at"}
        kafka.apply_source(format, topic=format, format=format, rewards=rewards)

    def count(fate):
        labels = (f'experiment="e",source="{format}",fate="{fate}"' for format in orders.FORMATS)
        return sum(worker.metric(f"armstream_source_records{{{label}}}") or 0 for label in labels)

    with SchemaRegistry() as registry:
        async with MemoryWorker(kafka, schema_registry=registry.url) as worker:
            await worker.until(lambda: kafka.events(TOPICS.decisions))
            second = (decided := kafka.events(TOPICS.decisions)[0]["time"]) // 1000
            for spell in spellings:
                order = {"customer": {"id": "ann"}, "created_at": spell(second)}
                kafka.append("json", None, json.dumps(order).encode(), decided + 1)
            for format in ("avro", "protobuf"):
                value = orders.writer(format, registry.url)(
                    orders.order(1, "ann", 1, second * 1000)
                )
                kafka.append(format, None, value, decided + 1)
            await worker.until(lambda: count("credited") + count("without_decision") == 10)
            assert count("credited") == 10
