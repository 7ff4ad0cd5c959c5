"""`armstream apply`"""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream_schemas import Connection, load_experiments

_DONE = {"create": "created", "update": "updated", "reset": "reset"}
_RESTARTS = {
    "model": "restarts the model and the ledger: what was learned is forgotten",
    "lift": "restarts the lift: the comparison with the holdout begins again",
    "locks": "ends locks: their units get a new draw",
}


@with_settings
def apply(
    connection: Connection,
    file: Annotated[Path, Argument(metavar="FILE", help="A YAML file of experiments.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would change, and publish nothing.")
    ] = False,
    reset: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Forget what this experiment has learned. Repeatable."),
    ] = None,
    json: Json = False,
) -> None:
    """Check a file of experiments, show what changes, and publish it. Never deletes."""
    from armstream_producers.registry import apply_experiments

    definitions = load_experiments(file)
    changes = apply_experiments(connection, definitions, reset=reset or [], dry_run=dry_run)
    if json:
        output.print_json({"dry_run": dry_run, "changes": changes})
        return
    for change in changes:
        if change.action == "unchanged":
            output.say(f"{change.name}: unchanged")
            continue
        done = f"would be {_DONE[change.action]}" if dry_run else _DONE[change.action]
        experiment = change.experiment
        output.say(
            f"{change.name}: {done} ({experiment.policy_name}, window {experiment.reward.window})"
        )
        for difference in change.differences:
            output.say(f"  {difference.key}: {_describe(difference.before, difference.after)}")
        for what in change.restarts:
            output.say(f"  This {_RESTARTS[what]}.")


def _describe(before: Any, after: Any) -> str:
    if isinstance(before, list) and isinstance(after, list) and len(before + after) > 4:
        added = [f"+{_json(it)}" for it in after if it not in before]
        removed = [f"-{_json(it)}" for it in before if it not in after]
        return " ".join(added + removed) or "in another order"
    return f"{_json(before)} -> {_json(after)}"


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
