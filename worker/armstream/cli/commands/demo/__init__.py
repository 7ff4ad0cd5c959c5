"""`armstream demo`"""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from armstream.cli.options import Json, with_settings
from armstream_schemas import ArmstreamError, Connection


@with_settings
def demo(
    connection: Connection,
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND]", help="Your program, to run with --experiments."),
    ] = None,
    experiments: Annotated[
        Path | None, Option(metavar="FILE", help="Apply this file, and run COMMAND, not the race.")
    ] = None,
    seconds: Annotated[
        float, Option(min=1, max=3_600, metavar="N", help="How long to send traffic.")
    ] = 25,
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

    With --experiments, your own program sends the traffic. Its client finds the broker by itself,
    and ARMSTREAM_URL is the server's address.
    """
    seconds = math.inf if keep or until_lift else seconds
    if experiments and command:
        from armstream.cli.commands.demo.beside import run_beside

        run_beside(connection, experiments, command, seconds, until_lift and not keep, json)
    elif experiments or command or until_lift:
        raise ArmstreamError("to run a program, give both: --experiments FILE -- COMMAND")
    else:
        from armstream.cli.commands.demo.race import run_race

        run_race(connection, seconds, json)
