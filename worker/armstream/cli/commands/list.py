"""`armstream list`"""

from typing import TYPE_CHECKING

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream.results.figures import percent
from armstream.runtime.clock import now_ms
from armstream_schemas import Connection

if TYPE_CHECKING:
    from armstream.results.overview import Overview

_HEADS = (
    "experiment",
    "state",
    "policy",
    "decisions",
    "leading arm",
    "lift",
    "verdict",
    "problems",
)


@with_settings
def list_experiments(connection: Connection, json: Json = False) -> None:
    """Show a line for each experiment: its state, traffic, leader, lift, verdict and problems."""
    from armstream.results.overview import name_order, overview_of
    from armstream.runtime.checkup import check_up
    from armstream.runtime.reader import read_replica

    replica, checkup = read_replica(connection), check_up(connection)
    (experiments, snapshots), feeds = replica.state(), replica.catalog.sources_of
    now, problems = now_ms(), checkup.problems(experiments.get)
    overviews = [
        overview_of(name, experiments[name], snapshots.get(name), now, feeds(name))
        for name in sorted(experiments, key=name_order)
    ]
    if checkup.workers_are_down:
        overviews = [overview.without_workers() for overview in overviews]
    if json:
        output.print_json({"experiments": overviews, "problems": problems})
        return
    if overviews:
        output.print_lines(_HEADS, map(_cells, overviews))
    else:
        output.say("no experiments yet; publish some with `armstream apply FILE`")
    for problem in problems:
        output.note(problem.words)
    if any(overview.problems for overview in overviews):
        output.note("for an example of each problem, and what to do, run `armstream status NAME`")


def _cells(overview: "Overview") -> list[str]:
    from armstream.results.lift_words import lift_words

    return [
        overview.name,
        overview.state,
        overview.policy,
        f"{overview.decisions:,}",
        f"{overview.leader} {percent(overview.share)}" if overview.share else "-",
        lift_words(overview.lift),
        overview.verdict.label if overview.verdict else "-",
        "; ".join(problem.what for problem in overview.problems),
    ]
