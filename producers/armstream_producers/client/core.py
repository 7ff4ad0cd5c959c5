"""What Client and AsyncClient share. Only connecting, `apply`, `delete` and `close` block."""

import logging
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from armstream.admin import registry
from armstream.admin.changes import Change
from armstream.connect.kafka_clients import partitions_of
from armstream_producers.client import events, process
from armstream_producers.client.answers import Fallback, RefusedDecisionError, RefusedError
from armstream_producers.client.background import Background
from armstream_producers.client.listener import Listener, Question
from armstream_producers.client.local.decider import LocalDecider
from armstream_producers.client.local.follower import Follower
from armstream_producers.client.local.replica import Replica
from armstream_producers.client.local.watcher import Watcher
from armstream_producers.client.requests import Requests, Started
from armstream_producers.client.sending.sender import Receipt, Sender
from armstream_schemas import ArmstreamError, Connection, Context, Decision, Experiment, Reward

log = logging.getLogger(__name__)

_JOIN_SECONDS = 2.0


class Core:
    def __init__(
        self,
        brokers: str | Connection | None,
        listen: bool,
        local: bool | Collection[str],
        buffer_bytes: int,
        model_bytes: int,
    ) -> None:
        if isinstance(local, str):
            raise ArmstreamError(f"local must be True or a list of names, as in [{local!r}]")
        if local and not listen:
            raise ArmstreamError("a client with listen=False cannot decide, so it cannot be local")
        self._connection = brokers if isinstance(brokers, Connection) else _connection_to(brokers)
        self._listens = listen
        self._buffer_bytes = buffer_bytes
        self._is_closed = False
        self._local: LocalDecider | None = None
        topics = self._connection.topics
        if local:
            names = None if local is True else frozenset(local)
            self._local = LocalDecider(Replica(topics, names, model_bytes))
        if listen:
            partitions_of(self._connection, topics.contexts, topics.rewards)
        with ExitStack() as on_error:
            on_error.callback(self._stop_threads)
            for thread in self._make_threads():
                thread.connect()
                thread.start()
            self._catch_up()
            on_error.pop_all()
        process.opened(self)

    def start(self, context: Context, round_trip: bool = False) -> Started:
        """Decide here if that is possible, and otherwise ask the worker."""
        if self._is_closed or not self._listens:
            self._check_open()
            raise ArmstreamError("this client was made with listen=False, so it cannot decide")
        if self._local and not round_trip:
            try:
                if decision := self._local.decide(context, self.sender):
                    return decision
            except RefusedDecisionError as refusal:
                return refusal
        question = Question(context.experiment, self.sender.record_of(context))
        if self._local:
            question.answer.add_done_callback(self._local.remember_answer)
        self._listener.ask(question)
        return question

    def requests(self) -> Requests:
        return Requests(self._listener, self._report_unseen)

    def send(self, context: Context) -> str:
        self._check_open()
        self.sender.send(context)
        self.sender.hurry()
        return str(context.id)

    def reward(
        self,
        decision: Decision | str | int,
        reward: float | None,
        experiment: str | None,
        reward_id: str | int | None,
        at: int | datetime | None,
        shown: bool | None,
        arm: str | int | None,
    ) -> None:
        if isinstance(decision, Fallback):
            return
        if isinstance(decision, Decision):
            experiment = decision.experiment
            decision = decision.id
        if experiment is None:
            raise RefusedError("malformed", "a reward by id needs experiment=NAME")
        self._send_reward(Reward(decision, experiment, reward, reward_id, shown=shown, arm=arm), at)

    def reward_unit(
        self,
        unit: str | int,
        reward: float,
        experiment: str,
        reward_id: str | int | None,
        at: int | datetime | None,
        arm: str | int | None,
    ) -> None:
        self._send_reward(Reward(None, experiment, reward, reward_id, unit=unit, arm=arm), at)

    def _send_reward(self, event: Reward, at: int | datetime | None) -> None:
        self._check_open()
        if isinstance(at, datetime):
            at = events.unix_ms(at)
        elif at is None and self._local:
            # A topic may be set to stamp records on arrival, which an outage delays.
            at = time.time_ns() // 1_000_000
        event.time = at
        self.sender.send(events.checked_reward(event))

    def send_rewards(self, rewards: Iterable[Reward]) -> list[Receipt]:
        """Sends none if one is not valid."""
        self._check_open()
        receipts = {Receipt(): events.checked_reward(reward) for reward in rewards}
        for receipt, reward in receipts.items():
            self.sender.send(reward, receipt)
        self.sender.hurry()
        return list(receipts)

    @property
    def replica(self) -> Replica:
        if self._local is None:
            raise ArmstreamError("only a client made with local=True or local=[...] has models")
        return self._local.replica

    def apply(self, name: str, experiment: Experiment | Mapping[str, Any], reset: bool) -> Change:
        [change] = registry.apply_experiments(
            self._connection, {name: experiment}, reset=[name] if reset else []
        )
        for note in change.notes:
            log.warning("%s: %s", name, note)
        self._catch_up()
        return change

    def delete(self, name: str) -> None:
        registry.delete_experiments(self._connection, [name])
        self._catch_up()

    def close(self) -> None:
        self._is_closed = True
        if process.closed(self):
            self.sender.close()
            self._stop_threads()

    def before_fork(self) -> None:
        """So that the child inherits no model in the middle of a change."""
        if self._local:
            self._local.replica.lock.acquire()

    def after_fork(self, *, in_child: bool) -> None:
        """A child has no threads, and must leave the parent's sockets and records to the parent."""
        if self._local:
            self._local.replica.lock.release()
        if in_child:
            for thread in self._make_threads():
                thread.start()

    def _make_threads(self) -> list[Background]:
        self.sender = Sender(self._connection, self._buffer_bytes)
        self._listener = Listener(self._connection, self.sender, on_demand=bool(self._local))
        self._threads: list[Background] = [self.sender]
        if self._listens:
            self._threads.append(self._listener)
        if self._local:
            watcher = Watcher(self._connection)
            self._follower = Follower(self._connection, self.replica, watcher)
            self._threads += [watcher, self._follower]
        return self._threads

    def _stop_threads(self) -> None:
        for thread in self._threads:
            thread.stop()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def _catch_up(self) -> None:
        if self._local and not self._is_closed:
            self._follower.catch_up()

    def _report_unseen(self, context: Context) -> None:
        if self._local:
            self._local.forget(context)
        self.sender.send(Reward(context.id, context.experiment, shown=False, fallback=True))

    def _check_open(self) -> None:
        if self._is_closed:
            raise ArmstreamError("this client is closed")


def _connection_to(brokers: str | None) -> Connection:
    try:
        return Connection() if brokers is None else Connection(brokers=brokers)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ArmstreamError(f"{problem['loc'][0]}: {problem['msg']}") from None
