"""`armstream explain`"""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from armstream.cli.log_options import start_of
from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream.runtime.clock import now_ms
from armstream_schemas import ArmstreamError, Connection, Experiment, slot_of
from armstream_schemas.errors import no_such

if TYPE_CHECKING:
    from armstream.results.explain.search import Search

_HOUR_MS = 3_600_000


@with_settings
def explain(
    connection: Connection,
    name: Annotated[str, Argument(metavar="NAME", help="The experiment.")],
    id: Annotated[str | None, Option("--id", metavar="ID", help="A decision's id.")] = None,
    unit: Annotated[
        str | None, Option("--unit", metavar="UNIT", help="A unit, such as a user.")
    ] = None,
    since: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="Search the last 6h or 7d, or from a date.",
            show_default="the reward window, and an hour more",
        ),
    ] = None,
    limit: Annotated[
        int, Option(metavar="N", min=1, max=10_000, help="Show the latest N decisions.")
    ] = 20,
    json: Json = False,
) -> None:
    """Show what an id or a unit was served and why, and the rewards that joined."""
    from armstream.admin.experiments import read_experiments
    from armstream.cli.commands.explain_show import advise, show
    from armstream.results.explain.search import Search

    if (id is None) == (unit is None) or not (id or unit):
        raise ArmstreamError("give either --id ID or --unit UNIT")
    start = start_of(since) if since else None
    experiments = read_experiments(connection)
    if (live := experiments.get(name)) is None:
        raise no_such("experiment", name, experiments)
    if start is None:
        start = _default_start(live)
    search = Search(name, live, id, unit, limit)
    _read_topics(connection, search, id, start)
    found = search.findings(start)
    if json:
        output.print_json(found)
    else:
        show(found, f"id {id!r}" if id else f"unit {unit!r}", live, now_ms())
    if not found.decisions:
        advise(found, by_id=id is not None)


def _default_start(experiment: Experiment) -> int:
    """Far enough back for every open window. All that was written since then has to be read."""
    return max(now_ms() - experiment.reward.window_ms - experiment.reward.grace_ms - _HOUR_MS, 0)


def _read_topics(connection: Connection, search: "Search", id: str | None, start: int) -> None:
    from armstream.cli.terminal.progress import with_progress
    from armstream.connect.admin_client import partitions_of
    from armstream.connect.read_topic import reading
    from armstream.formats.records import Record

    readers = search.readers()
    topics = {role: getattr(connection.topics, role) for role in readers}
    known = partitions_of(connection, *topics.values())
    with reading(connection) as reader:
        for number, (role, topic) in enumerate(topics.items(), start=1):
            partitions = known[topic]
            if role == "state" and id:
                partitions = [partitions[slot_of(id.encode(errors="replace"), len(partitions))]]
            starts = reader.offsets_since(partitions, start)
            ends = reader.ends(partitions)
            title = f"searching {topic} ({number} of {len(topics)})"
            with closing(with_progress(reader.records(starts, ends), starts, ends, title)) as found:
                readers[role](
                    Record(topic, it.partition, it.offset, it.timestamp, it.key, it.value)
                    for it in found
                )
