"""`armstream delete`"""

from typing import Annotated

from typer import Argument, Option

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream_schemas import ArmstreamError, Connection


@with_settings
def delete(
    connection: Connection,
    names: Annotated[
        list[str], Argument(metavar="NAME...", help="The experiments, or sources, to remove.")
    ],
    source: Annotated[bool, Option("--source", help="The names are those of sources.")] = False,
    json: Json = False,
) -> None:
    """Remove an experiment and its model, or a source. Pending decisions still get outcomes."""
    from armstream.admin.registry import delete_experiments
    from armstream.admin.sources import delete_sources

    if source:
        delete_sources(connection, names)
    else:
        _check_sources(connection, names)
        delete_experiments(connection, names)
    if json:
        output.print_json({"deleted": names})
        return
    for name in names:
        output.say(f"{'source ' * source}{name}: deleted")


def _check_sources(connection: Connection, names: list[str]) -> None:
    """A source would make a dead letter of every record for an experiment that is gone."""
    from armstream.admin.registry import read_experiments
    from armstream.admin.sources import read_sources

    for name, source in read_sources(connection).items():
        if name in names and name not in read_experiments(connection):
            raise ArmstreamError(f"{name!r} is a source: remove it with --source")
        for fed in set(names).intersection(source.experiments):
            raise ArmstreamError(
                f"the source {name!r} feeds {fed!r}: apply the source without it, "
                "or first remove the source with --source"
            )
