"""`armstream delete`"""

from typing import Annotated

from typer import Argument, Option

from armstream.cli.options import Author, Json, Message, with_settings
from armstream.cli.terminal import output
from armstream_schemas import Connection


@with_settings
def delete(
    connection: Connection,
    names: Annotated[
        list[str], Argument(metavar="NAME...", help="The experiments, or sources, to remove.")
    ],
    source: Annotated[bool, Option("--source", help="The names are those of sources.")] = False,
    author: Author = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Remove an experiment and its model, or a source. Pending decisions still get outcomes."""
    from armstream.admin.experiments import delete_experiments
    from armstream.admin.signature import Signature
    from armstream.admin.sources import delete_sources

    if source:
        delete_sources(connection, names)
    else:
        delete_experiments(connection, names, signature=Signature(author, message))
    if json:
        output.print_json({"deleted": names})
        return
    for name in names:
        output.say(f"{'source ' * source}{name}: deleted")
