"""The Python client: ask for decisions, report rewards, manage experiments."""

import math
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from queue import Empty
from typing import Any, Self

from pydantic import ValidationError

from armstream_producers import registry
from armstream_producers.changes import Change
from armstream_producers.client.listener import Listener
from armstream_producers.client.sender import Sender
from armstream_producers.kafka_clients import partitions_of
from armstream_schemas import ArmstreamError, Connection, Context, Decision, Experiment, Reward


class Fallback(Decision, kw_only=True):
    """What `decide` returns when no decision came in time. No reward is sent for it."""

    reason: Any = "fallback"
    epoch: int = 0
    model: int = 0


class NoDecisionError(ArmstreamError, TimeoutError):
    """No decision came in time, and there was no fallback."""


class Client:
    """One for each process, shared by its threads. Make it after any fork.

    The constructor connects, and raises ArmstreamError if it cannot. A process that never calls
    `decide` should pass `listen=False`, which spares it reading the `decisions` topic.
    """

    def __init__(self, brokers: str | Connection | None = None, *, listen: bool = True) -> None:
        self._connection = brokers if isinstance(brokers, Connection) else _connection_to(brokers)
        self._listener: Listener | None = None
        self._closed = False
        with ExitStack() as opened:
            self._sender = Sender(self._connection)
            opened.callback(self._sender.close)
            if listen:
                topics = self._connection.topics
                partitions_of(self._connection, topics.contexts, topics.rewards)
                self._sender.never_block()
                self._listener = Listener(self._connection)
                opened.callback(self._listener.close)
            self._opened = opened.pop_all()

    def decide(
        self,
        experiment: str,
        features: Mapping[str, Any] | None = None,
        *,
        timeout: float = 1.0,
        fallback: str | Mapping[str, float] | None = None,
        id: str | int | None = None,
        arms: Sequence[str | int] | None = None,
        unit: str | int | None = None,
        meta: Any = None,
    ) -> Decision:
        """Send a context, and wait up to `timeout` seconds for its decision.

        If none comes, tell the worker that it was not shown, and return a Fallback whose arm (or
        action, for a mapping) is `fallback`. With no fallback, raise NoDecisionError.
        """
        if self._listener is None:
            raise ArmstreamError("this client was made with listen=False, so it cannot decide")
        deadline = time.monotonic() + timeout
        id = _or_new(id)
        with self._listener.expecting(experiment, id) as inbox, suppress(Empty):
            self.send(experiment, features, id=id, arms=arms, unit=unit, meta=meta)
            return inbox.get(timeout=max(0, deadline - time.monotonic()))
        self.reward(id, experiment=experiment, shown=False)
        if fallback is None:
            raise NoDecisionError(
                f"no decision for {experiment!r} in {timeout} s: is a worker running? "
                "`armstream status` shows the experiments and the dead letters"
            )
        arm, action = (None, dict(fallback)) if isinstance(fallback, Mapping) else (fallback, None)
        now = time.time_ns() // 1_000_000
        return Fallback(id=id, experiment=experiment, arm=arm, action=action, time=now, meta=meta)

    def send(
        self,
        experiment: str,
        features: Mapping[str, Any] | None = None,
        *,
        id: str | int | None = None,
        arms: Sequence[str | int] | None = None,
        unit: str | int | None = None,
        meta: Any = None,
    ) -> str:
        """Send a context without waiting, and return its id: a new UUID unless one is given."""
        if isinstance(arms, str):
            raise ArmstreamError(f"arms must be a list of names, as in [{arms!r}]")
        id = _or_new(id)
        given = None if features is None else dict(features)
        self._send(Context(id, experiment, given, None if arms is None else list(arms), unit, meta))
        return id

    def reward(
        self,
        decision: Decision | str | int,
        reward: float | None = None,
        *,
        experiment: str | None = None,
        reward_id: str | int | None = None,
        time: int | None = None,
        shown: bool | None = None,
    ) -> None:
        """Report what followed a decision, without waiting. With a bare id, name the experiment."""
        if isinstance(decision, Fallback):
            return
        if isinstance(decision, Decision):
            id, experiment = decision.id, decision.experiment
        else:
            id = str(decision)
        if experiment is None:
            raise ArmstreamError("a reward by id needs experiment=NAME")
        if reward is None and shown is None:
            raise ArmstreamError("give a reward, or shown=True or False")
        # JSON has no NaN: it would travel as null, and read as no reward at all.
        if reward is not None and not math.isfinite(reward := float(reward)):
            raise ArmstreamError(f"a reward must be a finite number, not {reward}")
        self._send(Reward(id, experiment, reward, reward_id, time, shown))

    def apply(
        self, name: str, experiment: Experiment | Mapping[str, Any], reset: bool = False
    ) -> Change:
        """Create or change an experiment. A context sent after this returns is decided by it."""
        [change] = registry.apply_experiments(
            self._connection, {name: experiment}, reset=[name] if reset else []
        )
        return change

    def delete(self, name: str) -> None:
        """Remove an experiment and its model."""
        registry.delete_experiments(self._connection, [name])

    def flush(self, timeout: float = 30.0) -> None:
        """Wait until Kafka has all that was sent. Raises ArmstreamError if it does not."""
        self._sender.flush(timeout)

    def close(self) -> None:
        """Give what was sent a few seconds to reach Kafka, log what did not, and disconnect."""
        self._closed = True
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, event: Context | Reward) -> None:
        if self._closed:
            raise ArmstreamError("this client is closed")
        self._sender.send(event)


def _connection_to(brokers: str | None) -> Connection:
    try:
        return Connection() if brokers is None else Connection(brokers=brokers)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ArmstreamError(f"{problem['loc'][0]}: {problem['msg']}") from None


def _or_new(id: str | int | None) -> str:
    return str(uuid.uuid4() if id is None else id)
