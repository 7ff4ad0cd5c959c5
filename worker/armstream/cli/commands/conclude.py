"""`armstream conclude`"""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from armstream.cli.options import Author, Json, Message, with_settings
from armstream.cli.terminal import output
from armstream.runtime.clock import now_ms
from armstream_schemas import ArmstreamError, Connection, Experiment
from armstream_schemas.errors import no_such

if TYPE_CHECKING:
    from armstream.formats.snapshots import Snapshot


@with_settings
def conclude(
    connection: Connection,
    name: Annotated[str, Argument(metavar="NAME", help="The experiment.")],
    winner: Annotated[
        str | None,
        Option(
            metavar="ARM",
            show_default="the leading arm, if that is sure",
            help="The arm to serve, or an action, as in price=14.5,days=3.",
        ),
    ] = None,
    reopen: Annotated[
        bool, Option("--reopen", help="Undo the conclusion, and go on learning.")
    ] = False,
    author: Author = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Serve the winner to everyone, and keep the results as they stand."""
    from armstream.admin.conclusions import in_words, who_takes_part
    from armstream.admin.experiments import conclude_experiment
    from armstream.admin.signature import Signature
    from armstream.results.status import in_force
    from armstream.runtime.reader import read_state

    signature = Signature(author, message)
    if reopen and winner is not None:
        raise ArmstreamError("give either --winner or --reopen")
    experiments, snapshots = read_state(connection)
    if (live := experiments.get(name)) is None:
        raise no_such("experiment", name, experiments)
    snapshot = in_force(live, snapshots.get(name))
    chosen, evidence = (None, None) if reopen else _choose(name, live, snapshot, winner)
    experiment = conclude_experiment(
        connection, name, chosen, epoch=live.epoch, signature=signature
    )
    warnings = _warnings(name, live, snapshot, chosen)
    is_paused = experiment.paused or live.stops
    for warning in warnings:
        output.note(f"warning: {warning}")
    if json:
        output.print_json(
            {
                "name": name,
                "concluded": experiment.concluded,
                "evidence": evidence,
                "warnings": warnings,
            }
        )
    elif chosen is None:
        state = "it is still paused" if is_paused else "its policy decides"
        output.say(f"{name}: open, and {state}")
    else:
        output.say(f"{name}: concluded; {evidence}")
        place = " in the first position" if experiment.positions > 1 else ""
        where = " wherever it is on offer" if experiment.arms else ""
        when = "Once it is no longer paused," if is_paused else "From now on,"
        who = who_takes_part(experiment)
        output.say(f"  {when} {who} gets {in_words(chosen)}{place}{where}, the holdout too.")
        output.say("  Its results stay as they stood. To undo this, use --reopen.")


def _warnings(name: str, experiment: Experiment, snapshot: "Snapshot", winner: object) -> list[str]:
    """What speaks against the winner, which was chosen by its reward alone."""
    from armstream.results.metrics import worse_metrics
    from armstream.results.results import Results

    found = [
        f"the guard on {stop.metric} keeps it stopped until `armstream resume {name}`"
        for stop in experiment.stops
    ]
    # Of a model that cannot be opened, the evidence has told already.
    with suppress(ArmstreamError):
        if winner is not None:
            arm = winner if isinstance(winner, str) else None
            found += worse_metrics(Results(experiment, snapshot), arm)
    return found


def _choose(
    name: str, experiment: Experiment, snapshot: "Snapshot", given: str | None
) -> tuple[str | dict[str, float], str]:
    """The winner, and what speaks for it."""
    from armstream.results.results import Results
    from armstream.results.winner import leader_of

    if given is None and experiment.concluded:
        concluded = experiment.concluded
        return concluded.winner, f"it has been since {concluded.time}"
    now = now_ms()
    try:
        results = Results(experiment, snapshot)
        evidence, leader, _, is_starving = leader_of(results, now)
    except ArmstreamError as error:
        evidence, leader, is_starving = f"its model cannot be opened ({error})", None, False
    if given is None:
        if leader is None:
            evidence += "; for an earlier verdict, set goal: winner" * is_starving
            raise ArmstreamError(f"cannot conclude {name}: {evidence}; to choose, give --winner")
        return leader, evidence
    if given in experiment.out_of_date(now):
        raise ArmstreamError(f"cannot conclude {name}: {given!r} is outside its from and until")
    chosen = _read_action(experiment, given) if experiment.actions else given
    if chosen != leader:
        evidence = f"the winner is your choice; {evidence}"
    return chosen, evidence


def _read_action(experiment: Experiment, text: str) -> dict[str, float]:
    """With one action, its value alone will do."""
    first = next(iter(experiment.actions))
    parts = [part.rpartition("=") for part in text.split(",")]
    try:
        action = {name.strip() or first: float(value) for name, _, value in parts}
    except ValueError:
        action = {}
    if len(action) < len(parts):
        example = ",".join(f"{name}={bounds.min:g}" for name, bounds in experiment.actions.items())
        raise ArmstreamError(f"--winner: give a number for each action, as in {example}")
    return action
