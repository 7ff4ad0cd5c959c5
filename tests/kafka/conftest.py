"""One worker for a whole test file, in which each test has an experiment of its own."""

import itertools

import pytest

from armstream.admin.experiments import apply_experiments
from testkit import topics
from testkit.workers import Worker

_numbers = itertools.count()


class Trial:
    """One experiment, seen from outside."""

    def __init__(self, connection, **definition):
        self.connection, self.topics = connection, connection.topics
        self.name = f"experiment-{next(_numbers)}"
        apply_experiments(connection, {self.name: {"arms": ["a", "b"], **definition}})

    def events(self, ids, **fields):
        return [{"id": str(id), "experiment": self.name, **fields} for id in ids]

    def ask(self, ids, **how):
        topics.send(self.connection, self.topics.contexts, self.events(ids), **how)

    def pay(self, ids, **how):
        topics.send(self.connection, self.topics.rewards, self.events(ids, reward=1), **how)

    def decisions(self, at_least=0, **fields):
        return self._read(self.topics.decisions, at_least, fields)

    def outcomes(self, at_least=0, **fields):
        return self._read(self.topics.outcomes, at_least, fields)

    def dead_letters(self, at_least=0, **fields):
        return self._read(self.topics.dead_letters, at_least, fields)

    def statuses(self, count):
        """The status of each id's outcome, once there are `count`. An id may have only one."""
        outcomes = self.outcomes(count)
        statuses = {outcome["id"]: outcome["status"] for outcome in outcomes}
        assert len(statuses) == len(outcomes)
        return statuses

    def _read(self, topic, at_least, fields):
        return topics.read(self.connection, topic, at_least, experiment=self.name, **fields)


@pytest.fixture(scope="session")
def trial_on():
    """`trial_on(connection, **definition)` applies a new experiment."""
    return Trial


@pytest.fixture(scope="module")
def served(cluster):
    """A connection and the worker that serves it."""
    connection = cluster.connection()
    with Worker(connection) as worker:
        yield connection, worker.ready(slots=4)


@pytest.fixture
def new_trial(served):
    """Applies a new experiment for the shared worker. By default a reward closes its decision."""
    connection, worker = served
    closed_by_reward = {"window": "1h", "learn": "on_reward", "default": None}
    yield lambda **definition: Trial(connection, **{"reward": closed_by_reward, **definition})
    assert worker.status("/healthz") == 200, worker.log()
