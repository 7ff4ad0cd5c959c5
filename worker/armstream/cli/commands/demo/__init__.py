"""`armstream demo`"""

import math
from typing import Annotated

from typer import Option

from armstream.cli.options import Json, with_settings
from armstream_schemas import Connection


@with_settings
def demo(
    connection: Connection,
    seconds: Annotated[
        float, Option(min=1, max=3_600, metavar="N", help="How long to send traffic.")
    ] = 25,
    keep: Annotated[
        bool, Option("--keep", help="Go on until Ctrl-C, so that you can explore the console.")
    ] = False,
    json: Json = False,
) -> None:
    """Race four policies on a real worker, and draw their regret live, here and in the console.

    It needs no Kafka: a broker is embedded, unless --brokers names a real cluster.
    """
    from armstream.cli.commands.demo.race import run_race

    run_race(connection, math.inf if keep else seconds, json)
