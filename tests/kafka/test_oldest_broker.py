import json

import pytest

from armstream_producers import Client
from armstream_schemas import Connection
from testkit import topics
from testkit.oldest_kafka import OldestCluster
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker, run_command

pytestmark = pytest.mark.kafka

FILE = "experiments: {e: {arms: [a, b], reward: {learn: on_reward, default: null}}}"


def test_the_oldest_supported_broker_carries_a_reward_from_the_client_to_status(tmp_path):
    file = tmp_path / "experiments.yaml"
    file.write_text(FILE)
    with OldestCluster() as cluster:
        connection = Connection(brokers=cluster.brokers)

        def command(*arguments):
            result = run_command(connection, *arguments, "--json")
            assert result.returncode == 0, result.stderr
            return json.loads(result.stdout)

        assert all(it["created"] for it in command("topics", "--partitions", 2)["topics"])
        assert command("apply", file)["changes"][0]["action"] == "create"
        with Worker(connection), Client(connection) as client:
            decision = client.decide("e", id="first", timeout=PATIENCE)
            assert decision.reason == "policy"
            client.reward(decision, 1)
            [outcome] = topics.read(connection, connection.topics.outcomes, at_least=1)
            assert (outcome["arm"], outcome["reward"]) == (decision.arm, 1)

            def learned():
                [report] = command("status")["experiments"]
                return sum(arm["outcomes"] for arm in report["arms"]) == 1

            wait_for(learned, "status to show the outcome")
