"""`armstream resume`"""

from typing import Annotated

from typer import Argument

from armstream.cli.options import Author, Json, Message, with_settings
from armstream.cli.terminal import output
from armstream_schemas import Connection
from armstream_schemas.errors import no_such


@with_settings
def resume(
    connection: Connection,
    name: Annotated[str, Argument(metavar="NAME", help="The experiment.")],
    author: Author = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Let an experiment go on that a guard has stopped. That guard's evidence starts afresh."""
    from armstream.admin.experiments import resume_experiment
    from armstream.admin.signature import Signature
    from armstream.runtime.reader import read_state

    signature = Signature(author, message)
    experiments, _ = read_state(connection)
    if (stopped := experiments.get(name)) is None:
        raise no_such("experiment", name, experiments)
    experiment = resume_experiment(connection, name, stopped, signature=signature)
    guards = [stop.metric for stop in stopped.stops]
    if json:
        output.print_json({"name": name, "resumed": guards, "paused": experiment.paused})
        return
    if guards:
        output.say(f"{name}: resumed; the guard on {' and '.join(guards)} starts afresh")
    else:
        output.say(f"{name}: no guard has stopped it")
    if experiment.paused:
        output.say("  Its definition pauses it. To end that, apply it with paused: false.")
