"""What `apply --relearn` and `void` share: reading the outcomes, and saying what that found."""

import sys
from collections.abc import Callable
from contextlib import ExitStack

import typer
from msgspec import Struct

from armstream.admin.changes import Change, OutgrownError
from armstream.admin.experiments import Standby
from armstream.admin.sources import SourceChange
from armstream.admin.voids import spelt
from armstream.cli.terminal import output
from armstream.cli.terminal.progress import progress_of
from armstream.decide.catalog import Entry
from armstream.decide.replica import State
from armstream.runtime.reader import read_state
from armstream.runtime.relearning import Relearning
from armstream_schemas import ArmstreamError, Connection, Experiment
from armstream_schemas.errors import no_such


class Relearned(Struct):
    """What a new model is taught from. Times are Unix ms."""

    experiment: str
    # The outcomes that Kafka has and that are not void, and the time of the first decision.
    outcomes: int
    since: int | None
    # About how many outcomes Kafka no longer has, and the rows that only a warm start knew.
    lost_outcomes: int
    lost_warm_start_rows: int
    # Whether the totals and the lift also lose those outcomes.
    restarts_totals: bool

    @property
    def sentence(self) -> str:
        if not self.outcomes:
            return "There are no outcomes to teach the new model, so it starts from nothing."
        since = f", as far back as {spelt(self.since)}" if self.since else ""
        return f"The new model is taught from {self.outcomes:,} outcomes{since}."

    @property
    def losses(self) -> list[str]:
        """A sentence for each thing that is lost."""
        losses = []
        if self.lost_outcomes:
            share = self.lost_outcomes / (self.lost_outcomes + self.outcomes)
            totals = "The totals and the lift keep them."
            if self.restarts_totals:
                totals = "As some may be of this period, the totals and the lift lose them too."
            losses.append(
                f"Kafka no longer has about {self.lost_outcomes:,} older outcomes, so the model "
                f"loses {share:.0%} of its history. {totals}"
            )
        if self.lost_warm_start_rows:
            losses.append(
                f"The model loses the {self.lost_warm_start_rows:,} rows of its warm starts. "
                "Run `armstream warm-start` again afterwards."
            )
        return losses


def read_outcomes(
    stack: ExitStack, connection: Connection, state: State, name: str, after: Experiment
) -> Relearning:
    """Teach a successor under a progress bar. It changes nothing."""
    if name not in state.experiments:
        raise no_such("experiment", name, state.experiments)
    before = Entry.of(name, state.experiments[name])
    relearning = Relearning(stack, connection, before, after, state.snapshots.get(name))
    with progress_of(f"{name}: reading outcomes") as on_progress:
        relearning.read(on_progress)
    return relearning


def apply_relearned(
    connection: Connection,
    publish: Callable[..., tuple[list[Change], list[SourceChange]]],
    names: list[str],
    *,
    dry_run: bool,
    is_sure: bool,
) -> tuple[list[Change], list[SourceChange], dict[str, Relearned]]:
    """Apply a file through `publish`, with a new model for each of `names` that needs one.

    So does an experiment whose model cannot take in new categories, if that loses nothing.
    """
    # This is read first, so that a change that the plan has missed is noticed at the announcement.
    state = read_state(connection)
    planned = dict.fromkeys(names, Standby(1))
    while True:
        try:
            changes, sources = publish(standbys=planned, dry_run=True)
            break
        except OutgrownError as outgrown:
            planned[outgrown.name] = Standby(1)
    with ExitStack() as stack:
        relearnings = {
            change.name: read_outcomes(stack, connection, state, change.name, change.experiment)
            for change in changes
            if change.action == "relearn"
        }
        if not dry_run:
            for name, relearning in relearnings.items():
                report = report_of(relearning)
                if report.losses and name not in names and not is_sure:
                    raise ArmstreamError(
                        f"{name} needs a new model for its new categories. "
                        f"{' '.join(report.losses)} To accept that, use --relearn {name}"
                    )
                warn_of_losses(report, is_sure=is_sure)
            standbys = {}
            for name, relearning in relearnings.items():
                time, report = hand_over(relearning), report_of(relearning)
                standbys[name] = Standby(time, (report.sentence, *report.losses))
            changes, sources = publish(standbys=standbys)
            for relearning in relearnings.values():
                wait_for(relearning)
    return changes, sources, {name: report_of(relearnings[name]) for name in relearnings}


def report_of(relearning: Relearning) -> Relearned:
    successor = relearning.successor
    return Relearned(
        successor.before.name,
        successor.outcomes - successor.voided,
        successor.earliest or None,
        relearning.lost,
        relearning.ledger.taught_rows,
        successor.succession.correction.is_incomplete,
    )


def warn_of_losses(report: Relearned, *, is_sure: bool) -> None:
    """Say what would be lost. At a terminal, stop unless the user agrees."""
    for loss in report.losses:
        output.note(f"{report.experiment}: {loss}")
    is_attended = sys.stdin is not None and sys.stdin.isatty()
    if report.losses and is_attended and not (is_sure or typer.confirm("Go on?", err=True)):
        output.note("nothing was changed")
        raise typer.Exit(1)


def hand_over(relearning: Relearning) -> int:
    """Returns the relearning's time, once the workers have the new model."""
    with progress_of(f"{relearning.successor.before.name}: catching up") as on_progress:
        return relearning.hand_over(on_progress)


def wait_for(relearning: Relearning) -> None:
    if not relearning.wait():
        name = relearning.successor.before.name
        output.note(f"{name}: the new model is in force; its totals follow once a worker runs")
