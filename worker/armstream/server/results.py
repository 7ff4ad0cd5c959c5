"""GET /v1/experiments: what `armstream status --json` prints."""

import asyncio
from functools import partial
from typing import Any

from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from armstream.results.problems import Problem
from armstream.results.status import Status, status_of
from armstream.runtime.checkup import Checker
from armstream.runtime.clock import now_ms
from armstream.server.errors import RequestError
from armstream.server.operation import Operation, json_response
from armstream_producers import AsyncClient


class Statuses(Struct):
    """The experiments by name, and the latest dead letters without their payloads.

    `problems` are those of no single experiment, such as that no worker is running.
    """

    experiments: list[Status]
    dead_letters: list[dict[str, Any]]
    problems: list[Problem] = []


class Results:
    def __init__(self, client: AsyncClient, check_up: Checker) -> None:
        self._client = client
        self._check_up = check_up
        # Reading takes CPU from deciding, so readers take turns.
        self._turn = asyncio.Lock()

    def operations(self) -> list[Operation]:
        reading = partial(Operation, "GET", answer=Statuses, key="READ", errors=(404, 503))
        return [
            reading("/v1/experiments", "How each experiment is doing.", self.experiments),
            reading("/v1/experiments/{name}", "How one experiment is doing.", self.experiment),
        ]

    async def experiments(self, _: Request) -> Response:
        return await self._answer(None)

    async def experiment(self, request: Request) -> Response:
        return await self._answer(request.path_params["name"])

    async def _answer(self, name: str | None) -> Response:
        async with self._turn:
            return json_response(await run_in_threadpool(self._statuses, name))

    def _statuses(self, name: str | None) -> Statuses:
        experiments, snapshots = self._client.state()
        if name is not None and name not in experiments:
            raise RequestError("unknown_experiment", f"no experiment {name!r:.200}")
        now = now_ms()
        names = sorted(experiments) if name is None else [name]
        statuses = [
            status_of(it, experiments[it], snapshots.get(it), now, self._client.feeds(it))
            for it in names
        ]
        checkup = self._check_up(None)
        return Statuses(statuses, checkup.latest_letters(name), checkup.problems(experiments.get))
