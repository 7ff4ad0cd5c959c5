"""Start a broker and a worker, play one world against four policies, and show how they do."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.live import Live

from armstream.admin.experiments import delete_experiments
from armstream.cli.commands.demo import screen
from armstream.cli.commands.demo.broker import demo_cluster, is_embedded
from armstream.cli.commands.demo.standings import Standing, update_standings
from armstream.cli.commands.demo.worker_process import WorkerProcess, worker_process
from armstream.cli.commands.demo.world import Headlines
from armstream.cli.terminal import output
from armstream.cli.terminal.signals import stop_request
from armstream_producers.traffic import Pace, Player, prepare_tracks
from armstream_schemas import ArmstreamError, Connection

_POLICIES = {f"demo-{it}": it for it in ("epsilon-greedy", "ucb", "ucb-tree", "thompson")}
_RATE, _RAMP_SECONDS = 600, 12
_FRAME_SECONDS, _PROGRESS_SECONDS = 0.25, 3
_PATIENCE_SECONDS = 90
# The embedded broker gives one batch of a partition to each fetch. Under a steady trickle of
# contexts a slot would fetch once a step, and its learner, which hears from four shards, would lag.
_LINGER_MS = 200


def run_race(given: Connection, seconds: float, port: int, json: bool) -> None:
    standings = {name: Standing(policy) for name, policy in _POLICIES.items()}
    rows = list(standings.values())
    console = output.console()
    drawn = console.is_terminal and not (console.is_dumb_terminal or json)
    with ExitStack() as stack:
        stop = stack.enter_context(stop_request())
        show = stack.enter_context(_live_screen(rows, console)) if drawn else _plain_progress(rows)
        where = "an embedded broker" if is_embedded(given) else given.brokers
        show(f"Starting a worker on {where}")
        connection = stack.enter_context(demo_cluster(given))
        worker = stack.enter_context(worker_process(connection))
        server = stack.enter_context(worker_process(connection, "serve", port))
        tracks = prepare_tracks(connection, Headlines(), dict(_POLICIES), {}, reset=True)
        stack.callback(delete_experiments, connection, list(_POLICIES))
        pace = Pace(_RATE, _RAMP_SECONDS)
        player = stack.enter_context(
            Player(connection, tracks, pace, rounds=None, linger_ms=_LINGER_MS)
        )
        for status in _race(player, worker, server, standings, seconds, stop.is_set):
            show(status)
        decisions = sum(track.decisions for track in tracks)
        ending = f"{'Stopped after' if stop.is_set() else 'Done:'} {decisions:,} decisions."
        if drawn:
            show(f"{ending} Next: docs/getting-started.md, or `armstream --help`.")
    if json:
        fields = ("policy", "outcomes", "click_rate", "regret")
        output.print_json({"results": [{key: getattr(it, key) for key in fields} for it in rows]})
    elif not drawn:
        console.print(screen.results_table(rows))
        output.say(ending)


def _race(
    player: Player,
    worker: WorkerProcess,
    server: WorkerProcess,
    standings: dict[str, Standing],
    seconds: float,
    stopped: Callable[[], bool],
) -> Iterator[str]:
    """Play until the learners have counted every round. Yields a status for each frame."""
    ends_at, counted, counted_at = None, 0, time.monotonic()
    while not (stopped() or counted == player.rounds):
        frame_ends_at = time.monotonic() + _FRAME_SECONDS
        while time.monotonic() < frame_ends_at:
            player.step()
        update_standings(standings, worker.page("/metrics") or "")
        now, least = time.monotonic(), min(it.outcomes for it in standings.values())
        if least > counted:
            counted, counted_at = least, now
        elif now - counted_at > _PATIENCE_SECONDS:
            raise ArmstreamError(f"the worker has learned nothing for {_PATIENCE_SECONDS} s")
        if not (ends_at or (player.answered and server.page("/healthz"))):
            continue
        ends_at = ends_at or now + seconds
        if now >= ends_at:
            player.stop_sending()
        decisions = sum(track.decisions for track in player.tracks)
        left = f"{ends_at - now:.0f} s left" if now < ends_at else "closing the last windows"
        left = "Ctrl-C ends it" if math.isinf(seconds) else left
        yield f"{decisions:,} decisions, {left}. Console: {server.url}  From: {worker.url}/metrics"


@contextmanager
def _live_screen(standings: list[Standing], console: Console) -> Iterator[Callable[[str], None]]:
    with Live(console=console, auto_refresh=False) as live:
        yield lambda status: live.update(
            screen.screen(standings, status, console.size), refresh=True
        )


def _plain_progress(standings: list[Standing]) -> Callable[[str], None]:
    output.note(screen.TITLE)
    output.note(screen.MEANING)
    next_at = 0.0

    def show(status: str) -> None:
        nonlocal next_at
        if time.monotonic() < next_at:
            return
        next_at = time.monotonic() + _PROGRESS_SECONDS
        regrets = ", ".join(f"{it.policy} {it.regret:,.0f}" for it in standings if it.outcomes)
        output.note(f"{status}{regrets and f'  regret: {regrets}'}")

    return show
