"""`armstream history`"""

from typing import Annotated

from typer import Argument

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream_schemas import Connection


@with_settings
def history(
    connection: Connection,
    name: Annotated[str, Argument(metavar="NAME", help="The experiment, which may be deleted.")],
    json: Json = False,
) -> None:
    """Show who changed an experiment, when, why and how, the latest change first."""
    from armstream.admin.change_words import heading
    from armstream.admin.experiments_topic import read_catalog
    from armstream.admin.history import history_report

    report = history_report(read_catalog(connection, stops_of=name), name)
    if json:
        output.print_json(report)
        return
    for revision in report.history:
        output.say(heading(revision))
        for line in (revision.message or "").splitlines():
            output.say(f"  > {line}")
        for line in revision.changes:
            output.say(f"  {line}")
