"""The contexts of one call, from asking to what the caller is given."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from armstream_producers.client.answers import (
    FallbackArm,
    NoDecisionError,
    RefusedDecisionError,
    fallback_for,
)
from armstream_producers.client.events import as_fallback
from armstream_producers.client.listener import Listener, Question
from armstream_schemas import Context, DeadLetter, Decision

log = logging.getLogger(__name__)

# Decided here, given up on here, or on its way to the worker.
Started = Decision | NoDecisionError | Question


@dataclass
class _Request:
    context: Context
    fallback: FallbackArm | None
    started: Started
    answer: Decision | NoDecisionError | None = None


class Requests:
    """Use it in a `with` block: `add` each context, wait for `pending`, return `decisions`.

    A decision that the caller is not given must not be learned as a failure. So however the block
    ends, `on_unseen` is called with the context of each.
    """

    def __init__(self, listener: Listener, on_unseen: Callable[[Context], None]) -> None:
        self.pending: list[Future[Any]] = []
        self._listener = listener
        self._on_unseen = on_unseen
        self._requests: list[_Request] = []

    def add(self, context: Context, fallback: FallbackArm | None, started: Started) -> None:
        self._requests.append(_Request(context, fallback, started))
        if isinstance(started, Question):
            self.pending.append(started.answer)

    def decisions(self, timeout: float) -> list[Decision]:
        """Raises NoDecisionError if a context has neither a decision nor a fallback."""
        for request in self._requests:
            request.answer = _answer_to(request.started)
        return [_result(request, timeout) for request in self._requests]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for request in self._requests:
            started = request.started
            if isinstance(started, Question):
                self._listener.forget(started)
                is_sent = started.was_sent and not isinstance(request.answer, RefusedDecisionError)
            else:
                is_sent = isinstance(started, Decision) and not started.repeat
            if is_sent and (error_type or request.answer is None):
                self._on_unseen(request.context)


def _answer_to(started: Started) -> Decision | NoDecisionError | None:
    if not isinstance(started, Question):
        return started
    if not started.answer.done():
        return None
    answer = started.answer.result()
    if isinstance(answer, DeadLetter):
        return RefusedDecisionError(answer.reason, answer.detail)
    return answer


def _result(request: _Request, timeout: float) -> Decision:
    answer, experiment = request.answer, request.context.experiment
    if isinstance(answer, Decision):
        return answer
    if request.fallback is None:
        raise answer or NoDecisionError(
            f"no decision for {experiment!r} in {timeout} s: is a worker running? "
            "`armstream status` shows the experiments and the dead letters"
        )
    if isinstance(answer, RefusedDecisionError):
        _warn_once(repr(experiment)[:200], answer.reason)
    return fallback_for(request.context, as_fallback(request.fallback))


@lru_cache(maxsize=1024)
def _warn_once(experiment: str, reason: str) -> None:
    log.warning("a context of %s was refused (%s), and got its fallback", experiment, reason)
