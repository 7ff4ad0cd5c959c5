"""Why a request failed: a dead letter's reason where one fits, and the status that goes with it."""

from typing import Literal

from msgspec import Struct

from armstream.formats.records import Refused
from armstream_producers import RefusedError
from armstream_schemas.events import DeadLetterReason

Reason = Literal[
    DeadLetterReason,
    "unauthorized",
    "forbidden",
    "not_found",
    "wrong_method",
    "too_slow",
    "headers_too_large",
    "unavailable",
]

_STATUSES: dict[Reason, int] = {
    "unauthorized": 401,
    "forbidden": 403,
    "unknown_experiment": 404,
    "not_found": 404,
    "wrong_method": 405,
    "too_slow": 408,
    "too_large": 413,
    "headers_too_large": 431,
    "overloaded": 503,
    "unavailable": 503,
}


class Failure(Struct):
    """The body of an answer that is an error. `detail` gives the cause in words."""

    reason: Reason
    detail: str

    @property
    def status(self) -> int:
        return _STATUSES.get(self.reason, 400)


class RequestError(Exception):
    """Ends a request with a Failure."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason = reason
        self.detail = detail


def failure_of(error: Exception) -> Failure:
    """An error that does not blame the request comes from Kafka or from a worker's silence."""
    if isinstance(error, RequestError | Refused | RefusedError):
        return Failure(error.reason, error.detail)
    return Failure("unavailable", str(error))
