"""What Client and AsyncClient share. Only connecting, `apply`, `delete` and `close` block."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from armstream.admin.changes import Change
from armstream.admin.experiments import apply_experiments, delete_experiments
from armstream.connect.admin_client import partitions_of
from armstream.formats.records import Refused
from armstream_producers.client import events, process
from armstream_producers.client.answers import Fallback, RefusedDecisionError, RefusedError
from armstream_producers.client.arguments import Name, as_name
from armstream_producers.client.background import Background
from armstream_producers.client.listener import Listener, Question
from armstream_producers.client.local.decider import LocalDecider
from armstream_producers.client.local.follower import Follower, Watcher
from armstream_producers.client.local.state import LocalState
from armstream_producers.client.requests import Requests, Started
from armstream_producers.client.sending.sender import Receipt, Sender
from armstream_schemas import ArmstreamError, Connection, Context, Decision, Experiment, Reward

log = logging.getLogger(__name__)

_JOIN_SECONDS = 2.0


class Core:
    """A client's threads and state, and every step of a call but the waiting."""

    def __init__(
        self,
        brokers: str | Connection | None,
        listen: bool,
        local: bool | Collection[str],
        buffer_bytes: int,
        model_bytes: int,
    ) -> None:
        if isinstance(local, str | bytes):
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
            names = None if local is True else {str(as_name(name)) for name in local}
            self._local = LocalDecider(LocalState(topics, names, model_bytes))
        if listen:
            partitions_of(self._connection, topics.contexts, topics.rewards)
        with ExitStack() as on_error:
            on_error.callback(self.stop_threads)
            for thread in self._make_threads():
                thread.connect()
                thread.start()
            self._catch_up()
            on_error.pop_all()
        process.opened(self)
        process.handle_sigterm()

    def start(self, context: Context, round_trip: bool = False) -> Started:
        """Decide here if that is possible, and otherwise ask the worker."""
        self._check_open()
        if not self._listens:
            raise ArmstreamError("this client was made with listen=False, so it cannot decide")
        local = self._local
        try:
            if local and not round_trip and (decision := local.decide(context, self.sender)):
                if self._is_closed:
                    # It was closed in the meantime, so the decision may never reach Kafka.
                    self._check_open()
                return decision
            question = Question(_key_of(context), self._as_kept(context), _offer_of(context))
        except Refused as refusal:
            return RefusedDecisionError(refusal.reason, refusal.detail)
        if local:
            question.answer.add_done_callback(local.remember_answer)
        self._listener.ask(question)
        return question

    def requests(self) -> Requests:
        return Requests(self._listener, self._report_unseen)

    def send(self, context: Context) -> str:
        self._check_open()
        try:
            self.sender.send_context(_key_of(context), self._as_kept(context))
        except Refused as refusal:
            raise RefusedError(refusal.reason, refusal.detail) from None
        self.sender.hurry()
        return str(context.id)

    def _as_kept(self, context: Context) -> bytes:
        """Only a local client knows which features an experiment declares."""
        return self._local.as_kept(context) if self._local else events.encode(context)

    def reward(
        self,
        decision: Decision | Name,
        reward: float | None,
        experiment: str | None,
        reward_id: Name | None,
        at: int | datetime | None,
        shown: bool | None,
        arm: Name | None,
        metrics: Mapping[str, float | None] | None,
    ) -> None:
        if isinstance(decision, Fallback):
            return
        if isinstance(decision, Decision):
            experiment = decision.experiment
            decision = decision.id
        if experiment is None:
            raise RefusedError("malformed", "a reward by id needs experiment=NAME")
        self._send_reward(
            at, decision, experiment, reward, reward_id, shown=shown, arm=arm, metrics=metrics
        )

    def reward_unit(
        self,
        unit: Name,
        reward: float | None,
        experiment: str,
        reward_id: Name | None,
        at: int | datetime | None,
        arm: Name | None,
        metrics: Mapping[str, float | None] | None,
    ) -> None:
        self._send_reward(
            at, None, experiment, reward, reward_id, unit=unit, arm=arm, metrics=metrics
        )

    def _send_reward(self, at: int | datetime | None, *fields: Any, **named: Any) -> None:
        """The fields are a Reward's, in any type that the caller gave."""
        event = Reward(*fields, **named)
        self._check_open()
        if isinstance(at, datetime):
            at = events.unix_ms(at)
        elif at is None and self._local:
            # A topic may be set to stamp records on arrival, which an outage delays.
            at = events.now_ms()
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
    def local_state(self) -> LocalState:
        if self._local is None:
            raise ArmstreamError("only a client made with local=True or local=[...] has models")
        return self._local.state

    def apply(self, name: str, experiment: Experiment | Mapping[str, Any], reset: bool) -> Change:
        [change] = apply_experiments(
            self._connection, {name: experiment}, reset=[name] if reset else []
        )
        for note in change.notes:
            log.warning("%s: %s", name, note)
        self._catch_up()
        return change

    def delete(self, name: str) -> None:
        delete_experiments(self._connection, [name])
        self._catch_up()

    def close(self) -> None:
        self._is_closed = True
        self.stop_threads()
        process.closed(self)

    @contextmanager
    def delivered(self) -> Iterator[None]:
        """Deliver every record, and let no other thread decide locally until the block ends."""
        with ExitStack() as held:
            # In a signal handler, the lock's holder may be waiting for the interrupted thread.
            if self._local and self._local.state.lock.acquire(timeout=1):
                held.callback(self._local.state.lock.release)
            self.sender.deliver()
            yield

    def before_fork(self) -> None:
        """The child must not inherit a model in the middle of a change."""
        if self._local:
            self._local.state.lock.acquire()

    def after_fork(self) -> None:
        if self._local:
            self._local.state.lock.release()

    def stop_threads(self) -> None:
        self.sender.deliver()
        for thread in self._threads:
            thread.stop()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def restart_threads(self) -> None:
        """Start new threads with an empty buffer. A parent's records stay the parent's to send."""
        threads = self._make_threads()
        for thread in () if self._is_closed else threads:
            thread.start()

    def _make_threads(self) -> list[Background]:
        self._is_unused = True
        self.sender = Sender(self._connection, self._buffer_bytes)
        self._listener = Listener(self._connection, self.sender, on_demand=bool(self._local))
        self._threads: list[Background] = [self.sender]
        if self._listens:
            self._threads.append(self._listener)
        if self._local:
            watcher = Watcher(self._connection)
            self._follower = Follower(self._connection, self._local.state, watcher)
            self._threads += [watcher, self._follower]
        return self._threads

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
        if self._is_unused:
            # The client may have been made in another thread, or before a fork.
            self._is_unused = False
            process.handle_sigterm()


def _offer_of(context: Context) -> frozenset[str] | None:
    if context.arms is None:
        return None
    return frozenset(str(getattr(arm, "name", arm)) for arm in context.arms)


def _key_of(context: Context) -> tuple[str, str]:
    return context.experiment, str(context.id)


def _connection_to(brokers: str | None) -> Connection:
    try:
        return Connection() if brokers is None else Connection(brokers=brokers)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ArmstreamError(f"{problem['loc'][0]}: {problem['msg']}") from None
