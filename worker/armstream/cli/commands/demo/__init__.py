"""`armstream demo`"""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from armstream.cli.options import Json, with_settings
from armstream_schemas import ArmstreamError, Connection

_RACE_SECONDS = 25


@with_settings
def demo(
    connection: Connection,
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND]", help="Your program, to run in place of the race."),
    ] = None,
    experiments: Annotated[
        Path | None, Option(metavar="FILE", help="Apply this file for COMMAND.")
    ] = None,
    seconds: Annotated[
        float | None,
        Option(min=1, max=3_600, metavar="N", help="End after so long. A race takes 25."),
    ] = None,
    port: Annotated[
        int,
        Option(
            "--port",
            "--http-port",
            min=0,
            max=65_535,
            metavar="N",
            help="The console's port; 0 picks one.",
        ),
    ] = 0,
    keep: Annotated[
        bool, Option("--keep", help="Go on until Ctrl-C, so that you can explore the console.")
    ] = False,
    until_lift: Annotated[
        bool, Option("--until-lift", help="Run COMMAND until each experiment beats its holdout.")
    ] = False,
    json: Json = False,
) -> None:
    """Race four policies on a real worker, and draw their regret live, here and in the console.

    It needs no Kafka: a broker is embedded, unless --brokers names a real cluster. There its
    prefix is armstream-demo, unless you give one.

    With a COMMAND, your own program sends the traffic. Its client finds the broker by itself, and
    ARMSTREAM_URL is the server's address. The demo ends when the program does, with its status.
    """
    limit = math.inf if keep else seconds
    if command:
        from armstream.cli.commands.demo.beside import Ending, run_beside

        ending = Ending(limit or math.inf, until_lift and not keep, keep)
        run_beside(connection, experiments, command, ending, port, json)
    elif experiments or until_lift:
        raise ArmstreamError("to run a program, give both: --experiments FILE -- COMMAND")
    else:
        from armstream.cli.commands.demo.race import run_race

        run_race(connection, limit or _RACE_SECONDS, port, json)
