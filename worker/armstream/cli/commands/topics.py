"""`armstream topics`"""

from typing import Annotated

from typer import Option

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream_schemas import Connection


@with_settings
def topics(
    connection: Connection,
    partitions: Annotated[
        int | None,
        Option(
            min=1,
            max=1_024,
            metavar="N",
            envvar="ARMSTREAM_PARTITIONS",
            show_default="the number in use, or 4",
            help="The number of slots, and so the most workers. It cannot change later.",
        ),
    ] = None,
    replication_factor: Annotated[
        int | None,
        Option(
            min=1,
            max=100,
            metavar="N",
            envvar="ARMSTREAM_REPLICATION_FACTOR",
            show_default="3, or as many as there are live brokers",
            help="Replicas of each new topic.",
        ),
    ] = None,
    min_isr: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            envvar="ARMSTREAM_MIN_ISR",
            show_default="2 with three replicas or more",
            help="min.insync.replicas of each new topic.",
        ),
    ] = None,
    retention: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            envvar="ARMSTREAM_RETENTION",
            show_default="as it is",
            help="How long the topics that are kept by time keep a record, as in 7d. "
            "It is set on those that exist too.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Create the missing topics, and check those that exist."""
    from armstream.admin.retention import kept_by_time
    from armstream.admin.topics import create_topics

    reports = create_topics(connection, partitions, replication_factor, min_isr, retention)
    if json:
        output.print_json({"topics": [report._asdict() for report in reports]})
        return
    output.print_table(
        ["topic", "partitions", "replicas", "state"],
        [
            (topic.name, topic.partitions, topic.replicas, "created" if topic.created else "ok")
            for topic in reports
        ],
    )
    if retention:
        output.say(f"Retention is {retention} on {', '.join(kept_by_time(connection))}")
