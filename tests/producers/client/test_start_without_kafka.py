"""A client that is made with `wait_for_kafka=False`, and what any client keeps out of Kafka."""

import asyncio

import pytest

from armstream.admin.experiments import apply_experiments
from armstream_producers import AsyncClient, Client, Fallback, NoDecisionError
from testkit import topics
from testkit.proxy import Proxy
from testkit.waiting import wait_for

pytestmark = pytest.mark.kafka

EXPERIMENT = {"arms": ["a", "b"], "features": {"aisle": ["books"]}}
SENT, KEPT = {"aisle": "books", "email": "ann@example.com"}, {"aisle": "books", "email": None}


def features_in_kafka(connection, count):
    contexts = topics.read(connection, connection.topics.contexts, count)
    return {context["id"]: context["features"] for context in contexts}


@pytest.mark.parametrize("local", [True, False])
def test_it_gives_fallbacks_until_kafka_is_there_and_loses_nothing(connection, caplog, local):
    apply_experiments(connection, {"e": EXPERIMENT})
    proxy = Proxy(connection.brokers)
    away = connection.model_copy(update={"brokers": proxy.brokers})
    with Client(away, local=local, wait_for_kafka=False) as client:
        wait_for(lambda: "cannot reach Kafka" in caplog.text, "the cause to be logged")
        assert isinstance(client.decide("e", SENT, fallback="a", timeout=600), Fallback)
        with pytest.raises(NoDecisionError, match="not connected yet: cannot reach Kafka"):
            client.decide("e")
        client.send("e", SENT, id="early")
        client.reward("early", 1, experiment="e")

        with proxy:
            wait_for(lambda: client.problem is None, "the client to connect")
            # No worker runs, so only a local client has a decision, and the other asks in vain.
            decision = client.decide("e", SENT, id="late", fallback="a", timeout=0)
            assert isinstance(decision, Fallback) != local
            client.flush()
            client.close()
    assert features_in_kafka(connection, 2) == {"early": KEPT, "late": KEPT}
    assert topics.read(connection, connection.topics.rewards, 1, id="early")[0]["reward"] == 1


def test_a_mistake_that_shows_only_after_the_outage_is_logged_too(connection, caplog):
    proxy = Proxy(connection.brokers)
    wrong = connection.model_copy(update={"brokers": proxy.brokers, "prefix": "misspelt"})

    async def application():
        async with AsyncClient(wrong, wait_for_kafka=False) as client:
            wait_for(lambda: "cannot reach Kafka" in client.problem, "the outage to show")
            with proxy:
                wait_for(lambda: "misspelt.contexts" in caplog.text, "the prefix to be blamed")
                assert "misspelt.contexts" in client.problem
                return await client.decide("e", fallback="a")

    assert asyncio.run(application()).reason == "fallback"


def test_a_client_that_is_not_local_follows_what_is_declared(connection):
    apply_experiments(connection, {"e": EXPERIMENT})
    with Client(connection, listen=False) as client:
        client.send("e", SENT, id="dropped")
        client.apply("e", EXPERIMENT | {"keep_features": "all"})
        client.send("e", SENT, id="kept")
    assert features_in_kafka(connection, 2) == {"dropped": KEPT, "kept": SENT}
