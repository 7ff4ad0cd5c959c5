"""The caps on what a slot holds in memory."""

import sys
from collections import Counter

import pytest

from armstream.admin.experiments import apply_experiments
from testkit import topics
from testkit.waiting import wait_for
from testkit.workers import Worker

pytestmark = pytest.mark.kafka

CAP = 50
CLOSED_BY_REWARD = {"window": "1h", "learn": "on_reward", "default": None}
# So that a slow machine shrinks no step.
UNHURRIED = (
    sys.executable,
    "-c",
    "from armstream.runtime import inputs, pace; pace.STEP_SECONDS = inputs._BACKLOG_SECONDS = 60\n"
    "from armstream.cli.main import main; main()",
)


@pytest.fixture
def capped(cluster):
    connection = cluster.connection(partitions=1)
    with Worker(connection, max_pending=CAP, max_waiting=CAP) as worker:
        yield connection, worker


def test_at_max_pending_contexts_pause_until_windows_close_and_rewards_go_on(capped, trial_on):
    connection, worker = capped
    timed = trial_on(connection, reward={"window": "200ms"})
    with topics.held_back(connection, timed.topics.rewards, partition=0):
        timed.ask(range(3 * CAP))
        wait_for(lambda: worker.metric("armstream_contexts_paused"), "the pause")
        wait_for(lambda: worker.metric("armstream_input_lag", topic="contexts") == 2 * CAP, "lag")
        assert worker.metric("armstream_pending_decisions") == len(timed.decisions(CAP)) == CAP
        assert "max_pending" in worker.log()
        assert worker.status("/healthz") == 200
    assert timed.statuses(3 * CAP) == dict.fromkeys(map(str, range(3 * CAP)), "defaulted")
    assert timed.dead_letters() == []
    wait_for(lambda: not worker.metric("armstream_contexts_paused"), "the pause to end")

    trial = trial_on(connection, reward=CLOSED_BY_REWARD)
    trial.ask(range(2 * CAP))
    wait_for(lambda: worker.metric("armstream_contexts_paused"), "the second pause")
    trial.pay(range(CAP))
    assert set(trial.statuses(CAP).values()) == {"rewarded"}


def test_rewards_past_max_waiting_are_overloaded_and_the_rest_join(capped, trial_on):
    connection, worker = capped
    trial = trial_on(connection, reward=CLOSED_BY_REWARD)
    trial.pay(range(3 * CAP))
    refused = {letter["id"] for letter in trial.dead_letters(2 * CAP, reason="overloaded")}
    held = set(map(str, range(3 * CAP))) - refused
    assert len(held) == CAP
    wait_for(lambda: worker.metric("armstream_waiting_rewards") == CAP, "the gauge")

    trial.ask(held)
    assert trial.statuses(CAP) == dict.fromkeys(held, "rewarded")
    wait_for(lambda: not worker.metric("armstream_waiting_rewards"), "none to wait")


def test_a_backlog_of_many_experiments_is_taken_in_large_batches_and_decided_once(cluster):
    connection, count = cluster.connection(partitions=1), 12_000
    names = [f"many-{number}" for number in range(500)]
    apply_experiments(connection, {name: {"arms": ["a", "b"]} for name in names})
    contexts = [
        {"id": str(id), "experiment": names[id % len(names)], "meta": {"padding": "x" * 300}}
        for id in range(count)
    ]
    topics.send(connection, connection.topics.contexts, contexts)
    with Worker(connection, command=UNHURRIED, group_timeout_ms=300_000):
        decisions = topics.read(connection, connection.topics.decisions, count)
    assert sorted(int(it["id"]) for it in decisions) == list(range(count))
    # Steps grow to more than one fetch holds. The decisions of one step share their time.
    assert max(Counter(it["time"] for it in decisions).values()) > 2**20 / 350
