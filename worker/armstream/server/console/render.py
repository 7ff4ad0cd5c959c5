"""From a template to a response. Every value is escaped, and only our own files may load."""

from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from armstream.results import figures
from armstream.results.lift_words import caveat_of, interval_words, lift_words
from armstream.server.console.view import Scale
from armstream_schemas.times import instant_ms

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def link(page: str = "", /, **query: object) -> str:
    """A name goes in the query, where a slash or two dots mean nothing to a browser or a proxy.

    >>> link("experiment", name="a/.."), link(q="")
    ('/console/experiment?name=a%2F..', '/')
    """
    fields = urlencode({key: value for key, value in query.items() if value})
    return (f"/console/{page}" if page else "/") + (fields and f"?{fields}")


_templates = Environment(
    loader=PackageLoader(__name__.rpartition(".")[0]),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
)
_templates.globals |= {"link": link, "scale_around": Scale.around}
_templates.filters |= {
    "figure": figures.figure,
    "percent": figures.percent,
    "odds": figures.odds,
    "duration": lambda ms: figures.duration(max(ms, 0)),
    "arm": figures.winner_name,
    "some": figures.some_of,
    "whole": "{:,.0f}".format,
    "lift": lift_words,
    "interval": interval_words,
    "caveat": caveat_of,
    "date": lambda time: figures.moment(instant_ms(time) if isinstance(time, str) else time),
}


def render(template: str, code: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), code, HEADERS)
