"""What `armstream apply` says of sources."""

from typing import Any

import msgspec

from armstream.admin.sources import SourceChange
from armstream.cli.terminal import output
from armstream.connect.read_topic import last_records
from armstream.formats.records import Record
from armstream.sources.settings import SourceSettings
from armstream_schemas import ArmstreamError
from armstream_schemas.source_file import spell_source

_DONE = {"create": "created", "update": "updated", "restart": "started anew"}
_PREVIEWED = 5


class SourceReport(msgspec.Struct, omit_defaults=True):
    name: str
    action: str
    source: dict[str, Any]
    differences: list[Any]
    warnings: list[str] = []
    # Of a dry run: the topic's last records, or why they cannot be shown.
    preview: list[Any] | None = None
    no_preview: str | None = None


def report(settings: SourceSettings, change: SourceChange, dry_run: bool) -> SourceReport:
    name, source = change.name, change.stored.source
    made = SourceReport(
        name, change.action, spell_source(source), change.differences, change.warnings
    )
    if dry_run:
        from armstream.sources.preview import preview

        try:
            records = [
                Record(
                    row.topic,
                    row.partition,
                    row.offset,
                    row.timestamp,
                    None,
                    row.value,
                    headers=row.headers,
                )
                for row in last_records(settings, source.topic, _PREVIEWED)
            ]
            made.preview, warnings = preview(settings, name, source, records, change.oldest_context)
            made.warnings = change.warnings + warnings
        except ArmstreamError as error:
            made.no_preview = str(error)
    return made


def heading(change: SourceChange, dry_run: bool) -> str:
    stored = change.stored
    if change.action == "unchanged":
        return f"source {change.name}: unchanged"
    start = f"from its {'present end' if stored.starts else 'oldest record'}"
    place = "keeps its place" if change.action == "update" else start
    done = f"would be {_DONE[change.action]}" if dry_run else _DONE[change.action]
    return f"source {change.name}: {done} ({stored.source.topic}, {place})"


def say_preview(made: SourceReport) -> None:
    if made.no_preview or made.preview == []:
        output.say(f"  No preview: {made.no_preview or 'the topic has no records'}")
    for record in made.preview or ():
        fate = f"dead letter: {record.dead_letter}" if record.dead_letter else "filtered out"
        event = record.event and msgspec.json.encode(record.event).decode()
        output.say(f"  partition {record.partition}, offset {record.offset}: {event or fate:.500}")
    for warning in made.warnings:
        output.say(f"  Warning: {warning}.")
