"""GET /v1/history: what `armstream history --json` prints."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from armstream.admin.history import HistoryReport
from armstream.server.errors import RequestError
from armstream.server.operation import Operation, json_response
from armstream_producers import AsyncClient


def history_operation(client: AsyncClient) -> Operation:
    async def history(request: Request) -> Response:
        name = request.path_params["name"]
        if not (revisions := await run_in_threadpool(client.revisions, name)):
            raise RequestError("unknown_experiment", f"no history of an experiment {name!r:.200}")
        return json_response(HistoryReport(name, revisions))

    # A name may hold a slash, so nothing can follow it in a path.
    return Operation(
        "GET",
        "/v1/history/{name}",
        "Who changed an experiment, when, why and how.",
        history,
        HistoryReport,
        key="READ",
        errors=(404, 503),
    )
