"""Which contexts get a new decision. The others repeat an open id, or become dead letters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from armstream.decide.checks import undecidable
from armstream.decide.columns import Contexts
from armstream.decide.store import UnreadableModel
from armstream.engine.ingest.ignored import sift
from armstream.engine.ingest.intake import Intake
from armstream.engine.ingest.logged import LoggedDecisions
from armstream.engine.outbox import Outbox
from armstream.engine.shared import Shared
from armstream.formats.records import Refused


class Admitted(NamedTuple):
    """The rows that get a new decision, and those whose id is open."""

    new: Sequence[int]
    repeats: list[int]


def ingest(intake: Intake, shared: Shared, out: Outbox) -> list[Contexts]:
    """Account for the records that are no events, and return the contexts that can go on."""
    for record, refusal in intake.refused:
        out.refuse(record, refusal)
    for sourced in intake.sourced:
        out.count_fate(sourced.experiment, "read", sourced.source, len(sourced))
        out.count_fate(sourced.experiment, "filtered", sourced.source, sourced.filtered)
        for record, refusal in sourced.refused:
            out.refuse(record, refusal, sourced.experiment)
    known, catalog = _of_known_experiments(intake.contexts, shared, out), shared.catalog
    for contexts in known:
        name = contexts.experiment
        experiment = (catalog.entries.get(name) or catalog.ended[name]).experiment
        out.count_ignored(name, sift(contexts, experiment, intake.relayed_contexts[name]))
    return known


def _of_known_experiments(batches: list[Contexts], shared: Shared, out: Outbox) -> list[Contexts]:
    """Refuse the others. An application may have decided just before an experiment's deletion."""
    catalog, known = shared.catalog, []
    for contexts in batches:
        name = contexts.experiment
        if name in catalog.entries:
            known.append(contexts)
            continue
        refusal, kept = out.unknown_experiment(name), []
        for row, record in enumerate(contexts.records):
            if contexts.decided[row] and name in catalog.ended:
                kept.append(row)
            else:
                out.refuse(record, refusal)
        if kept:
            known.append(contexts.pick(kept))
    return known


def refusals(contexts: Contexts, shared: Shared, now: int) -> dict[int, Refused]:
    """Why each row can have no decision, for those that cannot."""
    found: dict[int, Refused] = {}
    if entry := shared.catalog.entries.get(contexts.experiment):
        found = undecidable(entry, contexts, now)
        if entry.max_age_ms:
            found |= _expired(contexts, entry.max_age_ms, now)
        try:
            shared.models.get(entry)
        except UnreadableModel as refusal:
            return dict.fromkeys(range(len(contexts.ids)), refusal.with_traceback(None))
    if any(contexts.decided):
        found = {row: refusal for row, refusal in found.items() if contexts.decided[row] is None}
        found |= LoggedDecisions(shared.catalog, shared.models).refusals(contexts, now)
    return found


def admit(
    contexts: Contexts,
    refused: dict[int, Refused],
    open_ids: Mapping[str, object] | None,
    room: int,
    out: Outbox,
) -> Admitted:
    """Go through the rows in order, and write a dead letter for each that is refused.

    Without `open_ids`, no row is taken for a repeat.
    """
    ids = contexts.ids
    if (
        not refused
        and len(set(ids)) == len(ids) <= room
        and (open_ids or {}).keys().isdisjoint(ids)
    ):
        return Admitted(range(len(ids)), [])
    new, repeats, opened = list[int](), list[int](), set[str]()
    for row, id in enumerate(ids):
        # A repeat has checks of its own, but an impossible logged decision is never a repeat.
        is_impossible = row in refused and contexts.decided[row] is not None
        if open_ids is not None and (id in open_ids or id in opened) and not is_impossible:
            repeats.append(row)
        elif row in refused or len(new) >= room:
            out.refuse(contexts.records[row], refused.get(row) or _overloaded(out.slot))
        else:
            new.append(row)
            opened.add(id)
    return Admitted(new, repeats)


def _overloaded(slot: int) -> Refused:
    cause = "holds twice max_pending decisions, or max_pending that are due and cannot close yet"
    return Refused("overloaded", f"slot {slot} {cause}")


def _expired(contexts: Contexts, max_age: int, now: int) -> dict[int, Refused]:
    """A timestamp below zero is no time at all."""
    ages = [now - record.timestamp if record.timestamp >= 0 else 0 for record in contexts.records]
    return {
        row: Refused("expired", f"{age / 1000:.1f} s old; max_age is {max_age / 1000:g} s")
        for row, age in enumerate(ages)
        if age > max_age
    }
