"""`armstream list`"""

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream.results.figures import percent
from armstream.runtime.clock import now_ms
from armstream_schemas import Connection


@with_settings
def list_experiments(connection: Connection, json: Json = False) -> None:
    """Show a line for each experiment: its state, traffic, leading arm, lift and problems."""
    from armstream.results.lift_words import lift_words
    from armstream.results.overview import overview_of
    from armstream.runtime.reader import read_replica

    replica = read_replica(connection)
    (experiments, snapshots), feeds = replica.state(), replica.catalog.sources_of
    now = now_ms()
    overviews = [
        overview_of(name, experiments[name], snapshots.get(name), now, feeds(name))
        for name in sorted(experiments)
    ]
    if json:
        output.print_json({"experiments": overviews})
    elif not overviews:
        output.say("no experiments yet; publish some with `armstream apply FILE`")
    else:
        rows = [
            [
                it.name,
                it.state,
                it.policy,
                f"{it.decisions:,}",
                f"{it.leader} {percent(it.share)}" if it.share else "-",
                lift_words(it.lift),
                "; ".join(problem.what for problem in it.problems),
            ]
            for it in overviews
        ]
        heads = ["experiment", "state", "policy", "decisions", "leading arm", "lift", "problems"]
        output.print_lines(heads, rows)
