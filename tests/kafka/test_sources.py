"""The coupon job with no glue: a shop's orders, in each format, reward two experiments."""

import json
from contextlib import ExitStack

import pytest

from armstream.admin.experiments import apply_experiments, read_experiments
from armstream.admin.sources import apply_sources, delete_sources, read_sources
from armstream.runtime.clock import now_ms
from armstream_schemas import ArmstreamError
from testkit import orders, topics
from testkit.orders import FORMATS, order
from testkit.schema_registry import SchemaRegistry
from testkit.waiting import wait_for
from testkit.workers import Worker, run_command

pytestmark = pytest.mark.kafka

CUSTOMERS = range(40)
REWARD = {"window": "4s", "grace": "200ms", "by_unit": "last", "combine": "sum", "range": [0, 200]}
# Even customers pay, and every fourth order is sent twice. Every tenth is partly refunded.
PAID = {it: 10.25 + it - 5 * (it % 10 == 0) for it in CUSTOMERS[::2]}
FATES = {"credited": 20, "duplicate": 10, "without_decision": 3, "filtered": 25, "dead_letter": 2}


def names(format):
    return [f"coupon-{format}", f"fee-{format}"]


def definitions(shops):
    experiments, sources = {}, {}
    for format, topic in shops.items():
        experiments |= {it: {"arms": ["a", "b"], "reward": REWARD} for it in names(format)}
        rewards = {"experiments": names(format), **orders.FIELDS}
        paid = {"topic": topic, "format": format, "where": "status == 'paid'", "rewards": rewards}
        back = {"scale": -1, "reward_id": "join('-', ['refund', to_string(order_id)])"}
        sources[f"orders-{format}"] = paid
        sources[f"refunds-{format}"] = paid | {
            "where": "status == 'refunded'",
            "rewards": rewards | back,
        }
    return {"experiments": experiments, "sources": sources}


def days_orders(write, times):
    """`times` are those of each customer's last decision."""
    made = [order(1 + it, f"c{it}", 10.25 + it, times[it]) for it in CUSTOMERS[::2]]
    made += made[::2]
    made += [order(it, f"c{it}", 99, times[it], "cancelled") for it in CUSTOMERS[1::2]]
    made += [order(1 + it, f"c{it}", 5, times[it] + 1, "refunded") for it in CUSTOMERS[::10]]
    made += [order(100 + it, f"stranger{it}", 7, times[0]) for it in range(3)]
    made.append(order(200, None, 7, times[0]))
    return [write[at % 2](it) for at, it in enumerate(made)] + [None, b"\0\0\0\1\0private"]


def fates(worker, name, source):
    samples = worker.samples("armstream_source_records")
    ours = [
        it for it in samples if (it.labels["experiment"], it.labels["source"]) == (name, source)
    ]
    return {it.labels["fate"]: it.value for it in ours if it.value}


def test_the_coupon_job_through_a_registry_outage_and_a_kill(connection, tmp_path):
    shops = {
        it: orders.make_topic(connection, it, count)
        for it, count in zip(FORMATS, (7, 3, 1), strict=True)
    }
    (file := tmp_path / "shop.yaml").write_text(json.dumps(definitions(shops)))
    with SchemaRegistry() as registry:
        # The later version names its schema in a header.
        writers = {
            format: [
                orders.writer(format, registry.url, version, in_header=version == 2)
                for version in (1, 2)
            ]
            for format in FORMATS
        }
        for format, topic in shops.items():
            send(connection, topic, [writers[format][1](order(9, "old", 1.5, 10**12))])
        the_dry_run_shows_the_last_records(connection, file, registry)
        assert run_command(connection, "apply", file).returncode == 0
        topics.grow(connection, shops["protobuf"], 2)

        with Worker(connection, schema_registry=registry.url) as worker:
            with ExitStack() as stack:
                # So that no window closes, however slowly the orders are written.
                for topic in shops.values():
                    stack.enter_context(topics.held_back(connection, topic, 0))
                times = decide(connection)
                values = {it: days_orders(writers[it], times) for it in FORMATS}
                registry.down()
                for format, topic in shops.items():
                    send(connection, topic, values[format])
            only_json_goes_on(connection, worker)
        registry.up()
        with Worker(connection, schema_registry=registry.url) as worker:
            every_order_is_accounted_for(connection, worker)
            a_deleted_topic_stops_only_its_sources(connection, worker, shops["json"])


def the_dry_run_shows_the_last_records(connection, file, registry):
    shown = run_command(connection, "apply", file, "--dry-run", schema_registry=registry.url).stdout
    event = '{"unit":"old","reward":1.5,"reward_id":"9","time":1000000000000}'
    assert (shown.count(event), shown.count("filtered out")) == (3, 3), shown
    assert read_sources(connection) == read_experiments(connection) == {}


def decide(connection):
    contexts = [
        {"id": f"visit-{it}", "experiment": name, "unit": f"c{it}"}
        for it in CUSTOMERS
        for format in FORMATS
        for name in names(format)
    ]
    topics.send(connection, connection.topics.contexts, contexts)
    decisions = topics.read(connection, connection.topics.decisions, len(contexts))
    return [max(it["time"] for it in decisions if it["id"] == f"visit-{n}") for n in CUSTOMERS]


def send(connection, topic, values):
    count, producer = len(topics.partitions(connection, topic)), topics.producer(connection)
    for at, written in enumerate(values):
        value, headers = written if isinstance(written, tuple) else (written, None)
        producer.produce(topic, value, f"shipment-{at}", partition=at % count, headers=headers)
    assert producer.flush(60) == 0


def only_json_goes_on(connection, worker):
    outcomes = topics.read(connection, connection.topics.outcomes, 2 * len(CUSTOMERS))
    assert {it["experiment"] for it in outcomes} == set(names("json"))
    wait_for(lambda: worker.metric("armstream_source_stuck") == 4, "the others to be stuck")
    assert worker.metric("armstream_source_lag", source="orders-avro") > 0
    assert worker.status("/healthz") == worker.status("/readyz") == 200
    assert "cannot reach the schema registry" in worker.log()


def every_order_is_accounted_for(connection, worker):
    outcomes = topics.read(connection, connection.topics.outcomes, 6 * len(CUSTOMERS))
    assert len(outcomes) == 6 * len(CUSTOMERS)
    expected = FATES | {"read": sum(FATES.values())}
    for format in FORMATS:
        for name in names(format):
            rewarded = [
                it for it in outcomes if (it["experiment"], it["status"]) == (name, "rewarded")
            ]
            assert {int(it["unit"][1:]): it["reward"] for it in rewarded} == PAID
            place = worker, name, f"orders-{format}"
            wait_for(lambda at=place: fates(*at) == expected, lambda at=place: str(fates(*at)))
            assert worker.metric("armstream_rewards_joined", experiment=name) == 24
    letters = topics.read(connection, connection.topics.dead_letters)
    # The guest's order for `orders`, and the junk for `refunds` too.
    assert len(letters) == 6 * 3
    assert all(it["source"] in it["detail"] and not it["payload_base64"] for it in letters)
    assert "private" not in json.dumps(letters) + worker.log()


def a_deleted_topic_stops_only_its_sources(connection, worker, topic):
    topics.delete(connection, topic)
    wait_for(lambda: f"{topic} does not exist" in worker.log(), "the log to say why")
    wait_for(lambda: worker.metric("armstream_source_stuck") == 2, "its sources to be stuck")
    refused = run_command(connection, "delete", "coupon-json")
    assert "the source 'orders-json' feeds 'coupon-json'" in refused.stderr
    delete_sources(connection, ["orders-json", "refunds-json"])
    topics.send(connection, connection.topics.contexts, [{"id": "last", "experiment": "fee-json"}])
    assert topics.read(connection, connection.topics.outcomes, 1, id="last")


def test_apply_says_where_a_source_starts_and_refuses_what_cannot_work(connection, tmp_path):
    apply_experiments(connection, {"coupon": {"arms": ["a"]}})
    topic, other = (orders.make_topic(connection, it, 1) for it in ("orders", "other"))
    rewards = {"experiments": ["coupon"], "id": "id", "reward": 1}

    def apply(**changes):
        [change] = apply_sources(connection, {"s": {"topic": topic, "rewards": rewards} | changes})
        return change.action, change.stored.starts

    for changes, cure in (
        ({"topic": topic[:-1]}, f"did you mean '{topic}'"),
        ({"topic": connection.topics.dead_letters}, "armstream's own"),
        ({"rewards": rewards | {"experiments": ["cupon"]}}, "did you mean 'coupon'"),
        ({"rewards": rewards | {"id": None, "unit": "u"}}, "needs reward: {by_unit: last}"),
    ):
        with pytest.raises(ArmstreamError, match=cure):
            apply(**changes)
    assert apply() == ("create", [0])
    topics.send(connection, topic, [b"{}"])
    assert [apply(), apply(where="a")] == [("unchanged", [0]), ("update", [0])]
    assert apply(topic=other, start="earliest") == ("restart", [])
    delete_sources(connection, ["s"])
    assert apply() == ("create", [1])
    topics.remake(connection, topic, 1)
    assert apply() == ("restart", [])
    assert list(read_experiments(connection)) == ["coupon"]
    twin = {"topic": topic, "rewards": rewards | {"reward_id": "id"}}
    contexts = {"experiment": "coupon", "id": "id", "features": {"email": "email"}}
    carts = {"topic": topic, "start": "earliest", "contexts": contexts}
    (file := tmp_path / "more.yaml").write_text(
        json.dumps({"sources": {"s": twin, "t": twin, "carts": carts}})
    )
    topics.send(connection, topic, [{"id": "old"}], timestamp=now_ms() - 86_400_000)
    shown = " ".join(run_command(connection, "apply", file, "--dry-run").stdout.split())
    for words in (
        "Warning: rewards.reward_id: the source 't' may give 'coupon' the same ids",
        "Warning: contexts.features.email: 'coupon' does not declare it",
        "dead letter: source 'carts': it was older than the experiment's window",
    ):
        assert words in shown
