"""`armstream traffic`"""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from armstream.cli.options import Json, WorldChange, with_settings
from armstream.cli.terminal import output
from armstream.cli.terminal.signals import stop_request
from armstream_schemas import ArmstreamError, Connection

if TYPE_CHECKING:
    from armstream_producers.traffic import Player, Track

_RUN_SECONDS, _RAMP_SECONDS = 50, 15
_SLOWEST_RATE, _FASTEST_RATE = 5, 1_000
_PROGRESS_SECONDS, _ENDLESS_PROGRESS_SECONDS = 5, 60


@with_settings
def traffic(
    connection: Connection,
    world: Annotated[
        str | None, Option(metavar="NAME", help="A built-in world, such as a, price or shelf.")
    ] = None,
    means: Annotated[
        str | None, Option(metavar="LIST", help="Each arm's chance of paying: 0.9,0.8,0.8.")
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV file: a row is a context, a class an arm.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of --data that holds the class.")
    ] = None,
    per_item: Annotated[
        bool,
        Option("--per-item", help="--data is a table of past tests: play each as an item."),
    ] = False,
    change: WorldChange = None,
    policy: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Repeatable: each policy gets an experiment of its own."),
    ] = None,
    experiment: Annotated[
        str | None,
        Option(
            metavar="NAME",
            show_default="traffic-<world>, reset by each run",
            help="The experiment's name. One that exists is played as it stands.",
        ),
    ] = None,
    reset: Annotated[
        bool, Option("--reset", help="Replace --experiment, and forget what it has learned.")
    ] = False,
    rounds: Annotated[
        int | None,
        Option(
            min=1, metavar="N", show_default="the world's own", help="Contexts for each policy."
        ),
    ] = None,
    endless: Annotated[
        bool, Option("--endless", help="Play until stopped, and never give up on the workers.")
    ] = False,
    rate: Annotated[
        float | None,
        Option(
            min=0.01,
            metavar="N",
            max=100_000,
            show_default="to last about a minute",
            help="Contexts a second for each policy.",
        ),
    ] = None,
    window: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help="Report only rewards above zero, and learn when this window closes. "
            "Without it, every result is reported and learned at once, "
            "but a ranking or a reward by unit gets 5s.",
        ),
    ] = None,
    holdout: Annotated[
        float | None, Option(metavar="SHARE", help="Share of contexts given the baseline.")
    ] = None,
    min_exploration: Annotated[
        float | None, Option(metavar="SHARE", help="Share of contexts spread evenly over the arms.")
    ] = None,
    local: Annotated[
        bool, Option("--local", help="Decide in this process, as a local client does.")
    ] = False,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides the contexts and the luck.")] = 0,
    timeout: Annotated[
        float, Option(min=1, metavar="SECONDS", help="How long to wait for silent workers.")
    ] = 30,
    json: Json = False,
) -> None:
    """Play a simulated world or a data file against running workers."""
    from armstream_producers.traffic import Pace, Player, prepare_tracks
    from armstream_producers.worlds import pick_world

    if endless and rounds:
        raise ArmstreamError("give --rounds or --endless, not both")
    picked = pick_world(
        means=means, world=world, data=data, label=label, live=True, per_item=per_item
    )
    name = "means" if means else picked.name
    if change:
        picked = picked.moving(change, rounds, seed)
    for line in picked.notes:
        output.note(line)
    rounds = rounds or picked.rounds
    given = {
        "reward": window and {"window": window},
        "holdout": holdout,
        "min_exploration": min_exploration,
    }
    tracks = prepare_tracks(
        connection,
        picked,
        _names(experiment, name, list(dict.fromkeys(policy or []))),
        {key: value for key, value in given.items() if value is not None},
        reset=reset or experiment is None,
    )
    easy_rate = min(max(rounds / _RUN_SECONDS, _SLOWEST_RATE), _FASTEST_RATE)
    pace = Pace(rate) if rate else Pace(easy_rate, _RAMP_SECONDS)
    output.note(
        f"playing {'endless' if endless else f'{rounds:,}'} rounds of {picked.name}, up to "
        f"{pace.rate:,.4g} a second, in {', '.join(track.name for track in tracks)}"
    )
    player = Player(
        connection, tracks, pace, rounds=None if endless else rounds, seed=seed, local=local
    )
    with player, stop_request() as stop:
        _play(player, connection, stop.is_set, None if endless else timeout)
    _summarise(player, json)
    if not (player.finished or endless):
        raise Exit(130)


def _names(experiment: str | None, world: str, policies: list[str]) -> dict[str, str | None]:
    base = experiment or "traffic-" + re.sub(r"\W+", "-", world.split(".")[0][:100]).strip("-")
    if not policies or (experiment and len(policies) == 1):
        return {base: next(iter(policies), None)}
    return {f"{base}-{policy}": policy for policy in policies}


def _play(
    player: "Player", connection: Connection, stopped: Callable[[], bool], timeout: float | None
) -> None:
    every = _PROGRESS_SECONDS if timeout else _ENDLESS_PROGRESS_SECONDS
    report_at = time.monotonic() + _PROGRESS_SECONDS
    while not (player.finished or stopped()):
        player.step()
        if timeout and player.overdue_seconds > timeout:
            what = "the workers stopped answering" if player.answered else "no worker answered"
            raise ArmstreamError(
                f"{what} for {timeout:g} s: is `armstream worker` running on "
                f"{connection.brokers}, with the prefix {connection.prefix!r}?"
            )
        if time.monotonic() >= report_at:
            report_at += every
            regrets = ", ".join(f"{track.regret:,.0f}" for track in player.tracks)
            waiting = "; waiting for a worker" if player.overdue_seconds > 3 else ""
            output.note(
                f"sent {player.sent:,}, outcomes {player.closed:,}, regret {regrets}{waiting}"
            )


def _summarise(player: "Player", json: bool) -> None:
    results = [_result(track, player.sent) for track in player.tracks]
    if json:
        output.print_json({"results": results})
    else:
        row = ["{experiment}", "{policy}", "{contexts:,}", "{outcomes:,}", "{mean_reward:.4f}"]
        output.print_table(
            ["experiment", "policy", "contexts", "outcomes", "mean reward", "regret"],
            [[cell.format_map(it) for cell in [*row, "{regret:,.1f}"]] for it in results],
        )
    if late := sum(track.without_truth for track in player.tracks):
        output.note(
            f"{late:,} rewards reached Kafka after their window had closed, so regret leaves them "
            "out: lower --rate or lengthen --window"
        )


def _result(track: "Track", contexts: int) -> dict[str, Any]:
    return {
        "experiment": track.name,
        "policy": track.experiment.policy_name,
        "contexts": contexts,
        "decisions": track.decisions,
        "outcomes": track.outcomes,
        "without_truth": track.without_truth,
        "mean_reward": track.reward / max(track.outcomes, 1),
        "regret": track.regret,
    }
