"""Options that commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

import typer
from pydantic import SecretStr, ValidationError
from pydantic.fields import FieldInfo

from armstream_schemas import ArmstreamError, Connection

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask before losing what was learned.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
# Every command that changes an experiment takes these two, and passes them on as a Signature.
Author = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT",
        show_default="the Kafka user, or the system's",
        help="Who makes this change, for the history.",
    ),
]
Message = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the history.")]
WorldChange = Annotated[
    Literal["fall", "outage", "day-night", "trend", "dead-feed", "half-lost"] | None,
    typer.Option(
        metavar="KIND",
        help="Move the world: fall, outage, day-night, trend, dead-feed or half-lost.",
    ),
]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Turn the command's Connection (or subclass) parameter into one flag for each field.

    A flag that is not given leaves the field to its environment variable. Passwords get no flag,
    because every user of a machine can read a command line.
    """
    parameters = inspect.signature(command).parameters.values()
    [settings] = [
        it
        for it in parameters
        if isinstance(it.annotation, type) and issubclass(it.annotation, Connection)
    ]
    flags = [
        _flag(name, field)
        for name, field in settings.annotation.model_fields.items()
        if SecretStr not in get_args(field.annotation)
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {it.name: value for it in flags if (value := arguments.pop(it.name)) is not None}
        command(**arguments, **{settings.name: _validated(settings.annotation, given)})

    shown = [it for it in parameters if it is not settings] + flags
    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {it.name: it.annotation for it in shown}
    return run


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    choices = [it for it in get_args(field.annotation) if isinstance(it, str)]
    number = isinstance(field.default, int | float) and not isinstance(field.default, bool)
    words = [field.description or ""]
    if choices:
        words.append(f"One of {', '.join(choices)}.")
    if field.default is not None:
        words.append(f" [default: {field.default}]")
    # Typer would pair --no-auth with --no-no-auth.
    spelling = [f"--{name.replace('_', '-')}"] if name.startswith("no_") else []
    option = typer.Option(
        *spelling,
        help=" ".join(words),
        metavar="FILE" if name.endswith("_file") else "N" if number else "TEXT",
        show_default=False,
        rich_help_panel=(
            "Kafka (each is also a variable: --brokers is ARMSTREAM_BROKERS)"
            if name in Connection.model_fields
            else "Settings (each is also a variable: --http-port is ARMSTREAM_HTTP_PORT)"
        ),
    )
    # Values stay text here, so that a flag and its variable are checked by the same code.
    kind: Any = bool | None if field.annotation is bool else str | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def _validated(kind: type[Connection], given: dict[str, Any]) -> Connection:
    try:
        return kind(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise ArmstreamError(cause) from None
        name = str(problem["loc"][0])
        source = f"--{name.replace('_', '-')}" if name in given else f"ARMSTREAM_{name.upper()}"
        raise ArmstreamError(f"{source}: {cause}") from None
