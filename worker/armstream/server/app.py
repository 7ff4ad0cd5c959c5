"""The ASGI application: its routes, and the steps that every request goes through."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from armstream.formats.records import Refused
from armstream.runtime.observe.hosts import AllowedHosts
from armstream.server import openapi
from armstream.server.errors import Failure, RequestError
from armstream.server.keys import Keys
from armstream.server.metrics import Metrics
from armstream.server.operation import Operation, json_response
from armstream_schemas import ArmstreamError


class _AnyText(PathConvertor):
    """An experiment's name may hold a slash, and an unknown one even a line break."""

    regex = r"(?s:.*)"


register_url_convertor("any_text", _AnyText())


def application(
    api: Sequence[Operation],
    pages: Sequence[Operation],
    keys: Keys,
    hosts: AllowedHosts,
    metrics: Metrics,
    stopping: Callable[[], bool],
) -> Starlette:
    """The console's `pages` are no part of the OpenAPI document."""

    async def describe(_: Request) -> Response:
        return json_response(document)

    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        # It has its models before it listens, and goes on deciding while Kafka is down.
        if stopping():
            raise RequestError("unavailable", "the server is stopping")
        return PlainTextResponse("ok\n")

    async def scrape(request: Request) -> Response:
        _refuse_web_pages(request, hosts)
        page = await run_in_threadpool(generate_latest, metrics.registry)
        return Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def no_route(_: Request, error: Any) -> Response:
        failure = Failure("not_found", "no such route; GET /openapi.json lists them")
        if error.status_code == 405:
            failure = Failure("wrong_method", f"this route takes {error.headers['Allow']}")
        metrics.count("other", failure.status, 0)
        response = json_response(failure, failure.status)
        response.headers.update(error.headers or {})
        return response

    probes = [
        Operation("GET", "/healthz", "Whether it is alive.", alive, str),
        Operation("GET", "/readyz", "Whether to send it requests.", ready, str, errors=(503,)),
    ]
    about = [
        Operation("GET", "/metrics", "Metrics for Prometheus.", scrape, str, errors=(403,)),
        Operation("GET", "/openapi.json", "The OpenAPI document.", describe, dict),
    ]
    document = openapi.document([*api, *probes, *about])
    # A web page has no key, so where keys are set they keep it out, whatever a proxy calls us.
    guard = None if keys.are_set else hosts
    routes = [
        *(_route(operation, keys, guard, metrics) for operation in api),
        *(_route(operation, keys, None, metrics) for operation in (*probes, *about)),
        *(_route(operation, keys, guard, metrics) for operation in pages),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: no_route})
    app.router.redirect_slashes = False
    return app


def _route(operation: Operation, keys: Keys, hosts: AllowedHosts | None, metrics: Metrics) -> Route:
    async def endpoint(request: Request) -> Response:
        started, status = time.perf_counter(), 500
        if operation.key == "API":
            metrics.last_decision = time.monotonic()
        try:
            response = await _answer(operation, request, keys, hosts)
            status = response.status_code
            return response
        finally:
            metrics.count(operation.path, status, time.perf_counter() - started)

    return Route(operation.path.replace("}", ":any_text}"), endpoint, methods=[operation.method])


async def _answer(
    operation: Operation, request: Request, keys: Keys, hosts: AllowedHosts | None
) -> Response:
    try:
        if hosts:
            _refuse_web_pages(request, hosts)
        if operation.key:
            keys.check(request, operation.key)
        return await operation.handle(request)
    except (RequestError, Refused, ArmstreamError) as error:
        failure = operation.explain(request, error)
    response = json_response(failure, failure.status)
    if failure.reason == "unauthorized":
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _refuse_web_pages(request: Request, hosts: AllowedHosts) -> None:
    if refusal := hosts.refusal(request.headers.get("host", ""), request.headers.get("origin")):
        raise RequestError("forbidden", refusal)
