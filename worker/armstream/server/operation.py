"""A route, declared once for both the application and its OpenAPI document."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from armstream.server.errors import Failure, failure_of
from armstream.server.keys import KeyKind


def _explain(_: Request, error: Exception) -> Failure:
    return failure_of(error)


@dataclass(frozen=True)
class Operation:
    """`body`, `answer` and `failure` are the types of the JSON. An `answer` of str is plain text.

    `errors` are its statuses besides those that a key or a body can cause. `explain` turns an
    exception into a `failure`.
    """

    method: Literal["GET", "POST"]
    path: str
    summary: str
    handle: Callable[[Request], Awaitable[Response]]
    answer: Any
    body: Any = None
    # A struct whose fields are the keys of the query.
    query: Any = None
    key: KeyKind | None = None
    status: int = 200
    errors: tuple[int, ...] = ()
    failure: type[Failure] = Failure
    explain: Callable[[Request, Exception], Failure] = _explain


def json_response(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")
