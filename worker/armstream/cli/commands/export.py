"""`armstream export`"""

import sys
from typing import Annotated

from typer import Argument, Option

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream_schemas import ArmstreamError, Connection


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
    version: Annotated[
        int | None,
        Option(metavar="N", help="A version of one experiment's history. Apply it to go back."),
    ] = None,
    json: Json = False,
) -> None:
    """Print the live experiments and sources, as a file that `apply` accepts with no change."""
    from armstream.admin import export

    if version is None:
        document = export.export(connection, names or ())
    elif names and len(names) == 1:
        document = export.export_version(connection, names[0], version)
    else:
        raise ArmstreamError("--version needs the name of exactly one experiment")
    if json:
        output.print_json(document)
        return
    # A file of experiments is UTF-8, whatever the terminal's encoding.
    sys.stdout.flush()
    sys.stdout.buffer.write(export.as_yaml(document).encode())
    sys.stdout.buffer.flush()
