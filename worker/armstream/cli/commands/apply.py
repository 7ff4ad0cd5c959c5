"""`armstream apply`"""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from armstream.cli.options import Author, Json, Message, Yes, with_settings
from armstream.cli.terminal import output
from armstream.sources.settings import SourceSettings
from armstream_schemas.source_file import load_file

if TYPE_CHECKING:
    from armstream.admin.changes import Change

_DONE = {"create": "created", "update": "updated", "reset": "reset", "relearn": "relearned"}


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
    relearn: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="If its model cannot carry over, teach a new one from its outcomes. Repeatable.",
        ),
    ] = None,
    yes: Yes = False,
    author: Author = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Check a file of experiments and sources, show what changes, and publish. Never deletes."""
    from armstream.admin.change_words import difference_lines
    from armstream.admin.changes import OutgrownError
    from armstream.admin.experiments import apply_file
    from armstream.admin.signature import Signature
    from armstream.cli.commands import apply_sources

    publish = partial(
        apply_file,
        settings,
        load_file(file),
        reset=reset or [],
        signature=Signature(author, message),
    )
    applied = None
    with suppress(OutgrownError):
        applied = None if relearn else publish(dry_run=dry_run)
    if applied is None:
        from armstream.cli.commands.relearning import apply_relearned

        changes, planned, relearned = apply_relearned(
            settings, publish, relearn or [], dry_run=dry_run, is_sure=yes
        )
    else:
        (changes, planned), relearned = applied, {}
    reports = [apply_sources.report(settings, plan, dry_run) for plan in planned]
    if json:
        result = {"dry_run": dry_run, "changes": changes, "sources": reports}
        output.print_json(result | {"relearned": list(relearned.values())})
        return
    for change in changes:
        if model := relearned.get(change.name):
            change.notes += [model.sentence, *model.losses]
        _say_change(change, dry_run)
    for plan, report in zip(planned, reports, strict=True):
        output.say(apply_sources.heading(plan, dry_run))
        for line in difference_lines(plan.differences):
            output.say(f"  {line}")
        apply_sources.say_preview(report)


def _say_change(change: "Change", dry_run: bool) -> None:
    from armstream.admin.change_words import change_lines, outline

    if change.action == "unchanged":
        output.say(f"{change.name}: unchanged")
    else:
        done = f"would be {_DONE[change.action]}" if dry_run else _DONE[change.action]
        output.say(f"{change.name}: {done} ({outline(change.experiment)})")
    for line in change_lines(change) + change.notes:
        output.say(f"  {line}")
