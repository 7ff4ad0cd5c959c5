"""The round trip: send a context, and find its decision or its dead letter."""

import logging
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import msgspec

from armstream.connect.admin_client import administering
from armstream.connect.tail import Tail
from armstream.decide.repeats import arms_of
from armstream_producers.client.background import STOP_CHECK_SECONDS, Background
from armstream_producers.client.sending.buffer import Key
from armstream_producers.client.sending.sender import Sender
from armstream_schemas import Connection, DeadLetter, Decision

log = logging.getLogger(__name__)

_IDLE_SECONDS = 600
_read_decision = msgspec.json.Decoder(Decision).decode
_read_letter = msgspec.json.Decoder(DeadLetter).decode


@dataclass(eq=False)
class Question:
    """A context that waits for the worker."""

    key: Key
    value: bytes
    # The names of the arms that it offers, if it lists any.
    offer: frozenset[str] | None = None
    asked_at: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    answer: Future[Decision | DeadLetter] = field(default_factory=Future)
    was_sent: bool = False

    def is_answered_by(self, answer: Decision | DeadLetter) -> bool:
        """For an answer with its id. That may be for another request, which offered other arms."""
        if answer.experiment not in (self.key[0], None):
            return False
        if self.offer is None or isinstance(answer, DeadLetter):
            return True
        return self.offer.issuperset(arms_of(answer))


class Listener(Background):
    """The thread that reads the worker's answers.

    With `on_demand` it reads from the first question, until there has been none for a while.
    """

    def __init__(self, connection: Connection, sender: Sender, *, on_demand: bool) -> None:
        super().__init__("read decisions")
        self._connection = connection
        self._topics = connection.topics
        self._sender = sender
        self._on_demand = on_demand
        self._questions: dict[bytes, list[Question]] = {}
        self._asked_at = 0.0
        self._is_reading = False
        self._lock = threading.Lock()
        self._is_needed = not on_demand

    def ask(self, question: Question) -> None:
        """Never blocks. The context is held back until its answer cannot be missed."""
        with self._lock:
            self._questions.setdefault(question.key[1].encode(), []).append(question)
            self._asked_at = time.monotonic()
            if self._is_reading:
                self._send(question)
            else:
                self._is_needed = True
                self.wake()

    def forget(self, question: Question) -> None:
        """Afterwards the question does not change."""
        key = question.key[1].encode()
        with self._lock:
            self._questions[key].remove(question)
            if not self._questions[key]:
                del self._questions[key]

    def _send(self, question: Question) -> None:
        question.was_sent = self._sender.send_context(
            question.key, question.value, question.asked_at
        )
        self._sender.hurry()

    def _open(self, opened: ExitStack) -> None:
        topics = [self._topics.decisions]
        # An application needs no ACL on `dead-letters`. Without one, a refusal is a timeout.
        with administering(self._connection) as admin:
            if admin.may_read(self._topics.dead_letters):
                topics.append(self._topics.dead_letters)
        self._tail = Tail(self._connection, *topics)
        opened.callback(self._tail.close)
        opened.callback(setattr, self, "_is_reading", False)
        with self._lock:
            self._is_reading = True
            for questions in self._questions.values():
                for question in questions:
                    if not question.was_sent:
                        self._send(question)

    def _step(self) -> None:
        for record in self._tail.poll(STOP_CHECK_SECONDS):
            # Most records are other clients'. The key spares us decoding those.
            if record.key in self._questions:
                self._deliver(record)
        if self._on_demand:
            self._rest_if_idle()

    def _rest_if_idle(self) -> None:
        with self._lock:
            if self._questions or time.monotonic() < self._asked_at + _IDLE_SECONDS:
                return
            self._is_reading = self._is_needed = False
        self._disconnect()

    def _deliver(self, record: Any) -> None:
        read = _read_decision if record.topic == self._topics.decisions else _read_letter
        try:
            answer: Decision | DeadLetter = read(record.value or b"")
        except ValueError as error:
            log.warning("cannot read offset %d of %s: %s", record.offset, record.topic, error)
            return
        if isinstance(answer, DeadLetter) and answer.topic != self._topics.contexts:
            return
        with self._lock:
            for question in self._questions.get(record.key, ()):
                is_waiting = question.was_sent and not question.answer.done()
                if is_waiting and question.is_answered_by(answer):
                    question.answer.set_result(answer)
