"""GET /v1/experiments: what `armstream status --json` prints, whole or a page at a time."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from armstream.decide.replica import State
from armstream.results.problems import Problem
from armstream.results.status import Status, status_of
from armstream.runtime.checkup import Checker
from armstream.runtime.clock import now_ms
from armstream.server.errors import RequestError
from armstream.server.operation import Operation, json_response
from armstream_producers import AsyncClient

T = TypeVar("T")


class Paging(Struct):
    """The query that asks for a part of the list. With neither key, the answer has all of it."""

    limit: Annotated[int, Meta(ge=1, description="The size of a page.")] | UnsetType = UNSET
    after: Annotated[str, Meta(description="The `next` of the page before.")] = ""


class Statuses(Struct):
    """The experiments by name, and the latest dead letters without their payloads.

    `problems` are those of no single experiment, such as that no worker is running. If a `limit`
    has left experiments out, `next` is the `after` of the next page.
    """

    experiments: list[Status]
    dead_letters: list[dict[str, Any]]
    problems: list[Problem] = []
    next: str | UnsetType = UNSET


class Results:
    """The routes that give experiments' results as JSON."""

    def __init__(self, client: AsyncClient, check_up: Checker) -> None:
        self._client = client
        self._check_up = check_up
        # Reading takes CPU from deciding, so readers take turns. A turn is for one experiment, so
        # a long list holds up no other reader.
        self._turn = asyncio.Lock()

    def operations(self) -> list[Operation]:
        reading = partial(Operation, "GET", answer=Statuses, key="READ", errors=(404, 503))
        summary = "How each experiment is doing, in the order of their names."
        return [
            reading("/v1/experiments", summary, self.experiments, query=Paging),
            reading("/v1/experiments/{name}", "How one experiment is doing.", self.experiment),
        ]

    async def experiments(self, request: Request) -> Response:
        try:
            paging = msgspec.convert(dict(request.query_params), Paging, strict=False)
        except msgspec.ValidationError:
            raise RequestError("malformed", "limit must be a whole number, at least 1") from None
        state = await self._in_turn(request, self._client.state)
        names = sorted(name for name in state.experiments if name > paging.after)
        page = names[: paging.limit or None]
        statuses = await self._statuses(request, state, page, letters_of=None)
        if len(page) < len(names):
            statuses.next = page[-1]
        return json_response(statuses)

    async def experiment(self, request: Request) -> Response:
        state = await self._in_turn(request, self._client.state)
        if (name := request.path_params["name"]) not in state.experiments:
            raise RequestError("unknown_experiment", f"no experiment {name!r:.200}")
        return json_response(await self._statuses(request, state, [name], letters_of=name))

    async def _statuses(
        self, request: Request, state: State, names: list[str], letters_of: str | None
    ) -> Statuses:
        def status(name: str) -> Status:
            experiment, snapshot = state.experiments[name], state.snapshots.get(name)
            return status_of(name, experiment, snapshot, now, self._client.feeds(name))

        now = now_ms()
        # Kafka is asked first, so that no status is worked out for an answer that will be a 503.
        checkup = await self._in_turn(request, partial(self._check_up, None))
        return Statuses(
            [await self._in_turn(request, partial(status, name)) for name in names],
            checkup.latest_letters(letters_of),
            checkup.problems(state.experiments.get),
        )

    async def _in_turn(self, request: Request, work: Callable[[], T]) -> T:
        """Do the work in a thread. Raises RequestError if the caller has left by its turn."""
        async with self._turn:
            if await request.is_disconnected():
                raise RequestError("unavailable", "the caller has left")
            return await run_in_threadpool(work)
