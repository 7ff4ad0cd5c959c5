"""`armstream delete`"""

from typing import Annotated

from typer import Argument

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream_schemas import Connection


@with_settings
def delete(
    connection: Connection,
    names: Annotated[list[str], Argument(metavar="NAME...", help="The experiments to remove.")],
    json: Json = False,
) -> None:
    """Remove an experiment and its model. Its pending decisions still get their outcomes."""
    from armstream_producers.registry import delete_experiments

    delete_experiments(connection, names)
    if json:
        output.print_json({"deleted": names})
        return
    for name in names:
        output.say(f"{name}: deleted")
