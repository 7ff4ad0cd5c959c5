"""What Client and AsyncClient share. Only connecting, `apply`, `delete` and `close` block."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any

import msgspec
from pydantic import ValidationError

from armstream.admin.changes import Change
from armstream.admin.experiments import apply_experiments, delete_experiments
from armstream.connect.admin_client import administering
from armstream.formats.records import Refused
from armstream_producers.client import events, process
from armstream_producers.client.answers import (
    Fallback,
    FallbackArm,
    NoDecisionError,
    RefusedDecisionError,
    RefusedError,
)
from armstream_producers.client.arguments import Name, as_name
from armstream_producers.client.background import Background
from armstream_producers.client.connecting import Connecting
from armstream_producers.client.listener import Listener, Question
from armstream_producers.client.local.decider import LocalDecider
from armstream_producers.client.local.follower import Follower, Watcher
from armstream_producers.client.local.state import LocalState
from armstream_producers.client.requests import Requests, Started
from armstream_producers.client.sending.sender import Receipt, Sender
from armstream_schemas import ArmstreamError, Connection, Context, Decision, Experiment, Reward

log = logging.getLogger(__name__)

_JOIN_SECONDS = 2.0
_read_context = msgspec.json.Decoder(Context).decode


class Core:
    """A client's threads and state, and every step of a call but the waiting."""

    def __init__(
        self,
        brokers: str | Connection | None,
        listen: bool,
        local: bool | Collection[str],
        buffer_bytes: int,
        model_bytes: int,
        wait_for_kafka: bool,
    ) -> None:
        if isinstance(local, str | bytes):
            raise ArmstreamError(f"local must be True or a list of names, as in [{local!r}]")
        if local and not listen:
            raise ArmstreamError("a client with listen=False cannot decide, so it cannot be local")
        connection = brokers if isinstance(brokers, Connection) else _connection_to(brokers)
        # A client that is not local follows no model. It needs only what each experiment declares.
        names = None if local is True else {str(as_name(name)) for name in local or ()}
        decider = LocalDecider(LocalState(connection.topics, names, model_bytes))
        self._prepare(connection, decider, bool(local), listen, buffer_bytes)
        if wait_for_kafka:
            with ExitStack() as on_error:
                on_error.callback(self.stop_threads)
                self._connect()
                on_error.pop_all()
        else:
            self._connecting.start()
        process.opened(self)
        process.handle_sigterm()

    def _prepare(
        self,
        connection: Connection,
        decider: LocalDecider,
        is_local: bool,
        listen: bool,
        buffer_bytes: int,
    ) -> None:
        """Set all of the state, but start nothing."""
        self._connection = connection
        self._decider = decider
        self._local = decider if is_local else None
        self._listens = listen
        # Whether it reads the definitions. One that is not local finds out if it may.
        self._follows = is_local
        self._buffer_bytes = buffer_bytes
        self._is_connected = self._is_closed = False
        self._make_threads()

    def _connect(self) -> None:
        """Start the threads, and read the definitions. It may be called again after an error."""
        topics = self._connection.topics
        with administering(self._connection) as admin:
            if self._listens:
                admin.require(topics.contexts, topics.rewards)
            followed = topics.experiments, topics.policies
            self._follows = self._follows or all(map(admin.may_read, followed))
        for thread in self._readers():
            thread.begin()
        if self._follows:
            self._follower.catch_up()
        self.sender.connect()
        with self.sender.buffer.lock:
            # Contexts that were sent until now still have their undeclared features.
            for record in self.sender.buffer.unrelated():
                if record.topic == topics.contexts:
                    record.value = self._kept_of(record.value)
            self._is_connected = True
        self.sender.start()

    def _kept_of(self, context: bytes) -> bytes:
        """Nothing is kept of a context that cannot be read. The worker would refuse it anyway."""
        try:
            return self._decider.as_kept(_read_context(context))
        except (Refused, RefusedError, msgspec.DecodeError, RecursionError):
            return b"{}"

    @property
    def problem(self) -> str | None:
        """Why it has not connected yet, or None once it has."""
        return None if self._is_connected else self._connecting.problem

    def new_id(self) -> str:
        return events.new_id()

    def start(
        self, context: Context, round_trip: bool = False, fallback: FallbackArm | None = None
    ) -> Started:
        """Decide here if that is possible, and otherwise ask the worker.

        Only an offline client looks at the `fallback`.
        """
        self._check_open()
        if not self._listens:
            raise ArmstreamError("this client was made with listen=False, so it cannot decide")
        if not self._is_connected:
            why = f"the client has not connected yet: {self._connecting.problem}"
            return NoDecisionError(f"no decision for {context.experiment!r}, as {why}")
        local = self._local
        try:
            if local and not round_trip and (decision := local.decide(context, self.sender)):
                if self._is_closed:
                    # It was closed in the meantime, so the decision may never reach Kafka.
                    self._check_open()
                return decision
            question = Question(
                _key_of(context), self._decider.as_kept(context), _offer_of(context)
            )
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
            # Under the lock, it either knows the definitions or is seen by `_connect`.
            with self.sender.buffer.lock:
                self.sender.send_context(_key_of(context), self._decider.as_kept(context))
        except Refused as refusal:
            raise RefusedError(refusal.reason, refusal.detail) from None
        self.sender.hurry()
        return str(context.id)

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
        event.time = self._stamp() if at is None else at
        self.sender.send(self._checked(event))

    def _stamp(self) -> int | None:
        """A topic may be set to stamp records on arrival, which an outage delays."""
        return events.now_ms() if self._local else None

    def _checked(self, reward: Reward) -> Reward:
        return events.checked_reward(reward)

    def send_rewards(self, rewards: Iterable[Reward]) -> list[Receipt]:
        """Sends none if one is not valid."""
        self._check_open()
        receipts = {Receipt(): self._checked(reward) for reward in rewards}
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
        self._decider.state.lock.acquire()

    def after_fork(self) -> None:
        self._decider.state.lock.release()

    def stop_threads(self) -> None:
        self.sender.deliver()
        for thread in self._threads:
            thread.stop()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def restart_threads(self) -> None:
        """Start new threads with an empty buffer. A parent's records stay the parent's to send."""
        self._make_threads()
        threads = [self.sender, *self._readers()] if self._is_connected else [self._connecting]
        for thread in () if self._is_closed else threads:
            thread.start()

    def _make_threads(self) -> None:
        self._is_unused = True
        self._connecting = Connecting(self._connect)
        self.sender = Sender(self._connection, self._buffer_bytes)
        self._listener = Listener(self._connection, self.sender, on_demand=bool(self._local))
        self._watcher = Watcher(self._connection)
        self._follower = Follower(self._connection, self._decider.state, self._watcher)
        self._threads = self._connecting, self.sender, self._listener, self._watcher, self._follower

    def _readers(self) -> list[Background]:
        """The threads that this client needs beside its sender."""
        listening: list[Background] = [self._listener] if self._listens else []
        return [*listening, self._watcher, self._follower] if self._follows else listening

    def _catch_up(self) -> None:
        if self._follows and self._is_connected and not self._is_closed:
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
