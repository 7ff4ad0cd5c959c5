"""`armstream status`"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream.results.figures import duration, figure, with_interval
from armstream.runtime.clock import now_ms
from armstream_schemas import ArmstreamError, Connection, Experiment
from armstream_schemas.errors import no_such

if TYPE_CHECKING:
    from armstream.formats.snapshots import Snapshot


@with_settings
def status(
    connection: Connection,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="One experiment. Default: all.")
    ] = None,
    item: Annotated[
        str | None, Option("--item", metavar="ITEM", help="Show the arms of one item instead.")
    ] = None,
    json: Json = False,
) -> None:
    """Show each experiment's arms, regret, lift and join health, and the latest dead letters.

    For a line about each experiment, use `armstream list`.
    """
    from armstream.cli.commands.status_show import show
    from armstream.results.status import status_of
    from armstream.runtime.checkup import check_up
    from armstream.runtime.reader import read_replica

    if item is not None and name is None:
        raise ArmstreamError("--item needs the experiment's NAME")
    replica = read_replica(connection)
    (experiments, snapshots), feeds = replica.state(), replica.catalog.sources_of
    if name is not None and name not in experiments:
        raise no_such("experiment", name, experiments)
    now = now_ms()
    if name is not None and item is not None:
        _show_item(name, experiments[name], snapshots.get(name), item, json)
        return
    names = sorted(experiments) if name is None else [name]
    statuses = [status_of(it, experiments[it], snapshots.get(it), now, feeds(it)) for it in names]
    checkup = check_up(connection)
    letters, problems = checkup.latest_letters(name), checkup.problems(experiments.get)
    if json:
        output.print_json({"experiments": statuses, "dead_letters": letters, "problems": problems})
        return
    for problem in problems:
        output.say(problem.words)
        output.say()
    if not statuses:
        output.say("no experiments yet; publish some with `armstream apply FILE`")
    for it in statuses:
        show(it, now)
        output.say()
    if letters:
        output.say("Latest dead letters:")
    for letter in letters:
        keys = [key for key in ("experiment", "source", "id") if key in letter]
        about = ", ".join(f"{key} {letter[key]!r}" for key in keys)
        age = duration(max(now - letter["time"], 0))
        output.say(f"  {age} ago, {letter['reason']}: {letter['detail']}{about and f' ({about})'}")
    if len(statuses) > 1:
        output.note("for a line about each experiment, run `armstream list`")


def _show_item(
    name: str, experiment: Experiment, snapshot: "Snapshot | None", item: str, json: bool
) -> None:
    from armstream.results.items import look_up

    now = now_ms()
    if (found := look_up(experiment, snapshot, item, now)) is None:
        raise ArmstreamError(f"{name!r} has no item {item!r}: it has no outcome, or is forgotten")
    if json:
        output.print_json(found)
        return
    output.say(f"{name}, item {item}: last outcome {duration(max(now - found.time, 0))} ago")
    output.say()
    rows = [
        [
            arm.name,
            figure(arm.outcomes),
            figure(arm.mean_reward),
            with_interval(arm.estimate, arm.lower, arm.upper),
            f"{arm.probability:.1%}",
        ]
        for arm in found.arms
    ]
    output.print_table(["arm", "outcomes", "mean reward", "estimate", "probability"], rows)
