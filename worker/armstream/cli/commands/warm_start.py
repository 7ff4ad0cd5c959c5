"""`armstream warm-start`"""

import re
from typing import Annotated

from typer import Argument, Option

from armstream.cli import log_options
from armstream.cli.options import Author, Json, Message, with_settings
from armstream.cli.terminal import output
from armstream.runtime.clock import now_ms
from armstream_schemas import ArmstreamError, Connection
from armstream_schemas.connection import TOPIC_NAME
from armstream_schemas.errors import no_such


@with_settings
def warm_start(
    connection: Connection,
    name: Annotated[str, Argument(metavar="NAME", help="The live experiment to teach.")],
    source: log_options.LogSource,
    separate: Annotated[
        bool,
        Option("--separate", help="These are other events than those of a log that it overlaps."),
    ] = False,
    from_prefix: Annotated[
        str | None,
        Option(metavar="PREFIX", help="With 'outcomes': read those of another deployment."),
    ] = None,
    wait: Annotated[
        float, Option(metavar="SECONDS", min=0, help="How long to wait for a worker to learn it.")
    ] = 10,
    experiment: log_options.Of = None,
    since: log_options.Since = None,
    arm_column: log_options.ArmColumn = None,
    reward_column: log_options.RewardColumn = None,
    time_column: log_options.TimeColumn = None,
    item_column: log_options.ItemColumn = None,
    position_column: log_options.PositionColumn = None,
    author: Author = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Teach a live experiment from a log. Rows that it has been taught before are left out."""
    from armstream.admin.experiments import note_in_history, read_experiments
    from armstream.admin.signature import Signature
    from armstream.cli.commands.warm_start_send import Teacher
    from armstream.offline.logs.columns import Columns
    from armstream.offline.logs.log import listing
    from armstream.offline.logs.teachable import note_old_items, prepare
    from armstream.offline.warm_start import OVERLAPPING

    signature, experiments = Signature(author, message), read_experiments(connection)
    if (live := experiments.get(name)) is None:
        raise no_such("experiment", name, experiments)
    if item_column and not live.per_item:
        raise ArmstreamError(f"--item-column: {name!r} has no per_item, so it learns no items")
    columns = Columns(
        arm=arm_column,
        reward=reward_column,
        time=time_column,
        item=item_column,
        position=position_column,
        read_probabilities=False,
        actions=list(live.actions),
    ).for_experiment(live)
    origin = connection if from_prefix is None else _under_prefix(connection, from_prefix)
    is_topic = log_options.is_topic(origin, source)
    if from_prefix is not None and not is_topic:
        raise ArmstreamError("--from-prefix: it reads a topic, so give 'outcomes' for LOG")
    of = experiment or (name if is_topic else None)
    log = log_options.read_log(origin, source, columns, of, since)
    # The log's own experiment knows which of its periods were voided.
    if is_topic and (logged := read_experiments(origin).get(of or "")):
        log.drop_void(logged)
    prepare(log, name, live)
    note_old_items(log, live, now_ms())

    teacher = Teacher(connection, name, live)
    taught = teacher.teach(log, separate)
    if taught:
        details = (f"It was taught {taught:,} rows of {log.source}.",)
        note_in_history(connection, name, "warm-start", details, signature)
    learned = teacher.wait(wait)
    if OVERLAPPING in log.left_out:
        log.notes.append("if the overlapping rows are other events, give --separate")
    for note in log.notes:
        output.note(f"note: {note}")
    if json:
        result = {"taught": taught, "left_out": dict(log.left_out), "learned": learned}
        output.print_json({"experiment": name, **result})
        return
    output.say(f"{name}: taught {taught:,} rows" if taught else f"{name}: nothing new to teach")
    if log.left_out:
        output.say(f"left out: {listing(log.left_out)}")
    if not learned:
        output.say("no worker has learned this yet; it waits in Kafka until one does")


def _under_prefix(connection: Connection, prefix: str) -> Connection:
    """The same cluster and login, for the deployment whose topics start with this prefix."""
    if not re.fullmatch(TOPIC_NAME, prefix):
        raise ArmstreamError("--from-prefix: a prefix has letters, digits, '.', '_' and '-'")
    return connection.model_copy(update={"prefix": prefix, "outcomes_topic": None})
