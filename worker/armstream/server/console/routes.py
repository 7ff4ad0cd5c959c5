"""The console's routes: who may see a page, signing in and out, and the static files."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from typing import Literal
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from armstream.server.body import read_body
from armstream.server.console.pages import Pages, Query
from armstream.server.console.render import HEADERS, link, render
from armstream.server.console.turns import Busy, Turns
from armstream.server.errors import RequestError
from armstream.server.keys import SESSION_SECONDS, Keys
from armstream.server.operation import Operation

Handler = Callable[[Request], Awaitable[Response]]

COOKIE = "armstream_session"
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
# Signing in leads back to one of our pages, never to an address that a link's author chose.
_OWN_PAGE = re.compile(r"/(console/(experiment|try))?(\?[!-~]*)?")


class Console:
    def __init__(self, pages: Pages, keys: Keys, turns: Turns) -> None:
        self._pages = pages
        self._keys = keys
        self._turns = turns

    def operations(self) -> list[Operation]:
        routes: list[tuple[Literal["GET", "POST"], str, Handler]] = [
            ("GET", "/", partial(self._page, self._pages.experiments)),
            ("GET", "/console/experiment", partial(self._page, self._pages.experiment)),
            ("GET", "/console/try", partial(self._page, self._pages.trial)),
            ("POST", "/console/sign-in", self._sign_in),
            ("GET", "/console/sign-in", self._sign_in_again),
            ("POST", "/console/sign-out", self._sign_out),
            *(("GET", f"/console/{name}", _static(name, kind)) for name, kind in _STATIC.items()),
            ("GET", "/console{rest}", _other_page),
        ]
        return [Operation(method, path, "The console.", it, str) for method, path, it in routes]

    async def _page(self, make: Callable[[Query], Response], request: Request) -> Response:
        if not self._may_read(request):
            query = request.scope["query_string"].decode("latin-1")
            return self._form(request.scope["path"] + (query and f"?{query}"), refused=False)
        try:
            return await self._turns.take(
                partial(make, request.query_params), request.is_disconnected
            )
        except Busy:
            return render("busy", 503)

    def _may_read(self, request: Request) -> bool:
        try:
            self._keys.check(request, "READ")
        except RequestError:
            return self._keys.is_session(request.cookies.get(COOKIE, ""))
        return True

    async def _sign_in(self, request: Request) -> Response:
        fields = dict(parse_qsl((await read_body(request)).decode(errors="replace")))
        page = _next_page(fields)
        if (session := self._keys.new_session(fields.get("key", "").strip())) is None:
            # After a redirect, a reload asks for the form and does not send the wrong key again.
            return RedirectResponse(link("sign-in", next=page, refused="yes"), 303, HEADERS)
        response = RedirectResponse(page, 303, HEADERS)
        is_tls = request.headers.get("x-forwarded-proto", "").startswith("https")
        response.set_cookie(COOKIE, session, SESSION_SECONDS, httponly=True, secure=is_tls)
        return response

    async def _sign_in_again(self, request: Request) -> Response:
        page = _next_page(request.query_params)
        if self._may_read(request):
            return RedirectResponse(page, 303, HEADERS)
        return self._form(page, refused="refused" in request.query_params)

    async def _sign_out(self, request: Request) -> Response:
        self._keys.end_session(request.cookies.get(COOKIE, ""))
        response = RedirectResponse("/", 303, HEADERS)
        response.delete_cookie(COOKIE)
        return response

    def _form(self, page: str, refused: bool) -> Response:
        response = render("sign_in", 401, next=page, refused=refused, possible=self._keys.can_read)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _next_page(fields: Query) -> str:
    return fields["next"] if _OWN_PAGE.fullmatch(fields.get("next", "")) else "/"


async def _other_page(request: Request) -> Response:
    """Whoever types or shortens an address gets a page, and not the API's JSON."""
    if request.path_params["rest"] in ("", "/", "/sign-out"):
        return RedirectResponse("/", 303, HEADERS)
    return render("no_page", 404)


def _static(name: str, kind: str) -> Handler:
    content = files(__name__.rpartition(".")[0]).joinpath("static", name).read_bytes()

    async def send(_: Request) -> Response:
        return Response(content, 200, HEADERS | {"Cache-Control": "max-age=300"}, kind)

    return send
