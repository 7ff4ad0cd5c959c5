"""`armstream void`"""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from armstream.cli.options import Author, Json, Message, Yes, with_settings
from armstream.cli.terminal import output
from armstream.runtime.clock import now_ms
from armstream_schemas import ArmstreamError, Connection, Experiment, limits
from armstream_schemas.errors import did_you_mean, no_such
from armstream_schemas.experiment_parts import Void
from armstream_schemas.times import instant_ms

if TYPE_CHECKING:
    from armstream.formats.snapshots import Snapshot
    from armstream.runtime.relearning import Relearning

# Within this time, every worker has heard of a change.
_NOTICE_MS = 60_000


@with_settings
def void(
    connection: Connection,
    name: Annotated[str, Argument(metavar="NAME", help="The experiment.")],
    start: Annotated[
        str,
        Option("--from", metavar="WHEN", help="As in 2026-12-30T14:00Z. UTC if it has no offset."),
    ],
    until: Annotated[str, Option(metavar="WHEN", help="The first moment that counts again.")],
    arm: Annotated[
        str | None, Option(metavar="NAME", help="Only the decisions that served this arm.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Bring the period back.")] = False,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Change nothing: say what it covers, and what would be lost."),
    ] = False,
    yes: Yes = False,
    author: Author = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Take the decisions of a period out of the model and the results, as if never made."""
    from armstream.admin.relearning import publish_voids
    from armstream.admin.signature import Signature
    from armstream.admin.voids import in_words, with_void, without_void
    from armstream.cli.commands import relearning as steps
    from armstream.runtime.reader import read_state

    period, signature = _period(start, until, arm), Signature(author, message)
    state = read_state(connection)
    if (before := state.experiments.get(name)) is None:
        raise no_such("experiment", name, state.experiments)
    if arm:
        _check_arm(arm, before, state.snapshots.get(name))
    after = (without_void if undo else with_void)(before, period)
    outcomes, report, relearned = 0, None, 0
    with ExitStack() as stack:
        if after != before and period.span[0] < now_ms() + _NOTICE_MS:
            relearning = steps.read_outcomes(stack, connection, state, name, after)
            correction = relearning.successor.succession.correction
            correction.is_incomplete = not undo and _has_lost_outcomes(period, before, relearning)
            outcomes = relearning.successor.newly_void + relearning.successor.restored
            if outcomes or correction.is_incomplete or _may_count(period, before, relearning):
                report = steps.report_of(relearning)
        if report and not dry_run:
            steps.warn_of_losses(report, is_sure=yes)
            relearned = steps.hand_over(relearning)
            outcomes = relearning.successor.newly_void + relearning.successor.restored
            report = steps.report_of(relearning)
        verb = "brought back" if undo else "voided"
        done = f"{verb} {in_words(period)}, with {outcomes:,} outcomes so far"
        lines = [report.sentence, *report.losses] if report else []
        if after != before and not dry_run:
            details = f"It {done}.", *lines
            publish_voids(connection, name, before, after, relearned, signature, details)
            if relearned:
                steps.wait_for(relearning)
    if json:
        result = {"experiment": name, "dry_run": dry_run, "changed": after != before}
        output.print_json(result | {"outcomes": outcomes, "voided": after.voided, "model": report})
    elif after == before:
        state_now = "not void" if undo else "void already"
        output.say(f"{name}: unchanged; {in_words(period)} are {state_now}")
    else:
        output.say(f"{name}: {'would have ' * dry_run}{done}")
        for line in lines:
            output.say(f"  {line}")
        if before.stops:
            output.say(f"  A guard has stopped it. To go on, run `armstream resume {name}`.")


def _period(start: str, until: str, arm: str | None) -> Void:
    from armstream.admin.voids import period_of

    times = []
    for option, text in ("--from", start), ("--until", until):
        try:
            times.append(instant_ms(text))
        except (ValueError, ArithmeticError) as error:
            raise ArmstreamError(f"{option}: {error}") from None
    if times[0] >= times[1]:
        raise ArmstreamError("--until: must be later than --from")
    if arm is not None and not 0 < len(arm) <= limits.NAME_CHARS:
        raise ArmstreamError(f"--arm: a name has 1 to {limits.NAME_CHARS} characters")
    try:
        return period_of(times[0], times[1], arm)
    except (ValueError, OverflowError) as error:
        raise ArmstreamError(f"--from and --until: {error}") from None


def _check_arm(arm: str, experiment: Experiment, snapshot: "Snapshot | None") -> None:
    """A misspelt arm would void nothing. One that was removed is still in the ledger."""
    from armstream.formats.stored import unpack
    from armstream.results.books.ledger import Ledger

    known = {*experiment.arm_names, *(unpack(snapshot.ledger, Ledger).arms if snapshot else ())}
    known |= {void.arm for void in experiment.voided if void.arm}
    if not (experiment.any_arms or arm in known):
        raise ArmstreamError(f"--arm: {arm!r} is not one of the arms{did_you_mean(arm, known)}")


def _has_lost_outcomes(period: Void, experiment: Experiment, relearning: "Relearning") -> bool:
    """Whether the ledger may hold outcomes of the period that Kafka no longer has."""
    (start, until), reward = period.span, experiment.reward
    first_closed = start + reward.window_ms * (reward.learn != "on_reward")
    return (
        until > experiment.epoch and bool(relearning.lost) and first_closed < relearning.whole_since
    )


def _may_count(period: Void, experiment: Experiment, relearning: "Relearning") -> bool:
    """Whether a warm start has taught rows of the period, or an outcome of it may be on its way."""
    (start, until), reward = period.span, experiment.reward
    if any(start <= rows.last and rows.first < until for rows in relearning.ledger.taught):
        return True
    has_pending = relearning.ledger.decisions > relearning.ledger.outcomes
    last_closed = until + reward.window_ms + reward.grace_ms
    return last_closed + _NOTICE_MS > (relearning.ledger.recent.time if has_pending else now_ms())
