"""The LOG argument of `evaluate` and `warm-start`, and the options that say how to read it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from armstream.runtime.clock import now_ms
from armstream_schemas import ArmstreamError, Connection
from armstream_schemas.times import duration_ms, instant_ms

if TYPE_CHECKING:
    from armstream.offline.logs.columns import Columns
    from armstream.offline.logs.log import Log

_PANEL = "Reading the log"


def _column(holds: str, usual: str) -> object:
    return Option(
        metavar="NAME", help=f"The column of {holds}.", show_default=usual, rich_help_panel=_PANEL
    )


LogSource = Annotated[
    str,
    Argument(
        metavar="LOG",
        help="A JSON Lines or CSV file (or .gz), a Parquet file or folder, "
        "or 'outcomes' for the topic.",
    ),
]
Of = Annotated[
    str | None,
    Option(metavar="NAME", help="Use this experiment's rows only.", rich_help_panel=_PANEL),
]
Since = Annotated[
    str | None,
    Option(
        metavar="WHEN", help="Use only the last 6h or 7d, or from a date.", rich_help_panel=_PANEL
    ),
]
ArmColumn = Annotated[str | None, _column("arms", "arm")]
RewardColumn = Annotated[str | None, _column("rewards", "reward")]
ProbabilityColumn = Annotated[str | None, _column("probabilities", "probability, or propensity")]
TimeColumn = Annotated[str | None, _column("times", "time, or timestamp")]
ItemColumn = Annotated[str | None, _column("items", "item, under per_item")]
PositionColumn = Annotated[str | None, _column("positions", "position, under positions")]


def start_of(since: str) -> int:
    """The time that --since means: a duration back from now, or a date."""
    try:
        return max(now_ms() - duration_ms(since), 0)
    except ValueError as error:
        problem = str(error)
    try:
        start = instant_ms(since)
    except (ValueError, ArithmeticError):
        raise ArmstreamError(f"--since: {problem}, or a date such as 2026-12-01T09:00") from None
    if start > now_ms():
        raise ArmstreamError(f"--since: {since!r} is in the future; with no offset it is UTC")
    return max(start, 0)


def is_topic(connection: Connection, source: str) -> bool:
    return source in ("outcomes", connection.topics.outcomes) and not Path(source).is_file()


def read_log(
    connection: Connection, source: str, columns: "Columns", of: str | None, since: str | None
) -> "Log":
    from armstream.offline.logs.log import read_file

    start = start_of(since) if since else 0
    if is_topic(connection, source):
        log = _read_topic(connection, columns, of, start)
    else:
        log = read_file(Path(source), columns, of)
    if since:
        log.drop("from before --since, or with no time", lambda row: (row.time or 0) < start)
    return log


def _read_topic(connection: Connection, columns: "Columns", of: str | None, start: int) -> "Log":
    from armstream.connect.admin_client import partitions_of
    from armstream.connect.read_topic import reading
    from armstream.offline.logs.log import read_outcomes

    topic = connection.topics.outcomes
    partitions = partitions_of(connection, topic)[topic]
    with reading(connection) as reader:
        starts = reader.offsets_since(partitions, start)
        found = reader.records(starts, reader.ends(partitions))
        placed = ((f"partition {it.partition}, offset {it.offset}", it.value) for it in found)
        source = f"{topic}, within --since" if start else topic
        return read_outcomes(source, (it for it in placed if it[1]), columns, of)
