"""`armstream apply`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Option

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream.sources.settings import SourceSettings
from armstream_schemas.source_file import load_file

if TYPE_CHECKING:
    from armstream.admin.changes import Change, Difference

_DONE = {"create": "created", "update": "updated", "reset": "reset"}
_RESTARTS = {
    "model": "restarts the model and the ledger: what was learned is forgotten",
    "lift": "restarts the lift: the comparison with the holdout begins again",
    "locks": "ends locks: their units get a new draw",
}


@with_settings
def apply(
    settings: SourceSettings,
    file: Annotated[Path, Argument(metavar="FILE", help="A YAML file of experiments and sources.")],
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Publish nothing: show what would change, and what records would become.",
        ),
    ] = False,
    reset: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Forget what this experiment has learned. Repeatable."),
    ] = None,
    json: Json = False,
) -> None:
    """Check a file of experiments and sources, show what changes, and publish. Never deletes."""
    from armstream.admin.experiments import apply_file
    from armstream.cli.commands import apply_sources

    changes, planned = apply_file(settings, load_file(file), reset=reset or [], dry_run=dry_run)
    reports = [apply_sources.report(settings, plan, dry_run) for plan in planned]
    if json:
        output.print_json({"dry_run": dry_run, "changes": changes, "sources": reports})
        return
    for change in changes:
        _say_change(change, dry_run)
    for plan, report in zip(planned, reports, strict=True):
        output.say(apply_sources.heading(plan, dry_run))
        _say_differences(plan.differences)
        apply_sources.say_preview(report)


def _say_change(change: "Change", dry_run: bool) -> None:
    if change.action == "unchanged":
        output.say(f"{change.name}: unchanged")
    else:
        done = f"would be {_DONE[change.action]}" if dry_run else _DONE[change.action]
        experiment = change.experiment
        output.say(
            f"{change.name}: {done} ({experiment.policy_name}, window {experiment.reward.window})"
        )
        _say_differences(change.differences)
        for what in change.restarts:
            output.say(f"  This {_RESTARTS[what]}.")
    for note in change.notes:
        output.say(f"  {note}")


def _say_differences(differences: list["Difference"]) -> None:
    for difference in differences:
        output.say(f"  {difference.key}: {_describe(difference.before, difference.after)}")


def _describe(before: Any, after: Any) -> str:
    if isinstance(before, list) and isinstance(after, list) and len(before + after) > 4:
        old, new = list(map(_json, before)), list(map(_json, after))
        added = [f"+{value}" for value in new if value not in old]
        removed = [f"-{value}" for value in old if value not in new]
        return " ".join(added + removed) or "in another order"
    return f"{_json(before)} -> {_json(after)}"


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
