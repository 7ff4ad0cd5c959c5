"""`armstream export`"""

import sys
from typing import Annotated

from typer import Argument

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream_schemas import Connection


@with_settings
def export(
    connection: Connection,
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="[NAME...]",
            help="Experiments, which bring the sources that feed no other. Default: all.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Print the live experiments and sources, as a file that `apply` accepts with no change."""
    from armstream.admin import export

    document = export.export(connection, names or ())
    if json:
        output.print_json(document)
        return
    # A file of experiments is UTF-8, whatever the terminal's encoding.
    sys.stdout.flush()
    sys.stdout.buffer.write(export.as_yaml(document).encode())
    sys.stdout.buffer.flush()
