"""An experiment's history: what a catalog knows of it, and the entry for a new change. No Kafka.

The stored history may lag behind the experiment, as a command can be killed, other programs add
nothing to it, and workers cannot. So it is always read together with the experiment's own record,
whose header says who wrote it, and with the stops that stand.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter

import msgspec

from armstream.admin.change_words import change_lines, outline
from armstream.admin.changes import compare
from armstream.admin.signature import UNSIGNED, Signature
from armstream.decide.catalog import Catalog
from armstream.formats.experiments import read_stored, write_stored
from armstream.formats.revisions import KeptRevision, Revision, Stamp, unpack_history
from armstream_schemas import ArmstreamError, Experiment, limits
from armstream_schemas.errors import no_such
from armstream_schemas.experiment_parts import Stop

_MOST_LINES, _LINE_CHARS = 30, 500
_ELSEWHERE = "An earlier release or another program did this, and may have made changes before it."

_log = logging.getLogger(__name__)


class HistoryReport(msgspec.Struct):
    """An experiment's history, the latest entry first."""

    name: str
    history: list[Revision]


def history_report(catalog: Catalog, name: str) -> HistoryReport:
    """The history of an experiment, live or deleted. Raises ArmstreamError."""
    _check_known(catalog, name)
    return HistoryReport(name, revisions_of(catalog, name))


def revisions_of(catalog: Catalog, name: str) -> list[Revision]:
    """The entries, the latest first. An unknown name has none."""
    return [kept.revision for kept in reversed(history_of(catalog, name))]


def experiment_at(catalog: Catalog, name: str, version: int) -> Experiment:
    """The definition that this version left in force. Raises ArmstreamError."""
    _check_known(catalog, name)
    versions = {kept.revision.version: kept for kept in history_of(catalog, name)}
    if (kept := versions.get(version)) is None:
        numbers = [number for number in versions if number] or [0]
        raise ArmstreamError(
            f"the history of {name!r} has no version {version}: "
            f"it has {numbers[0]} to {numbers[-1]}"
        )
    if kept.value is None:
        raise ArmstreamError(f"version {version} of {name!r} is its deletion: give an earlier one")
    return read_stored(name, kept.value, kept.headers)


def stored_history(catalog: Catalog, name: str) -> list[KeptRevision]:
    """What the history's own record holds. A damaged one must not keep anyone from a change."""
    try:
        return unpack_history(value) if (value := catalog.histories.get(name)) else []
    except ArmstreamError as error:
        _log.warning("the stored history of %r cannot be read, and is left out: %s", name, error)
        return []


def history_of(catalog: Catalog, name: str) -> list[KeptRevision]:
    """The stored history, brought up to date, the oldest first."""
    history = stored_history(catalog, name)
    stamp = catalog.stamps.get(name, Stamp(None, None))
    # A deletion is noted before it is made, so it has not happened while its record is there.
    if history and history[-1].removes is not None and history[-1].removes == stamp.time:
        del history[-1]
    entry = catalog.entries.get(name)
    if entry or name not in catalog.faulty:
        history += _unrecorded(name, history, entry.experiment if entry else None, stamp)
    if entry:
        _add_stops(history, entry.experiment.stops)
    return history[-limits.HISTORY_ENTRIES :]


def next_revision(
    name: str,
    history: list[KeptRevision],
    old: Experiment | None,
    new: Experiment | None,
    time: int | None,
    *,
    signature: Signature = UNSIGNED,
    action: str | None = None,
    details: Sequence[str] = (),
) -> Revision:
    """The entry for going from `old` to `new`. With no `action`, it follows from the two."""
    if new is None:
        usual, lines = "delete", ["The experiment and its model are removed."]
    elif old is None:
        arms = "any" if new.any_arms else ", ".join(new.arm_names)
        usual, lines = "create", [outline(new), *[f"arms: {arms}"] * bool(arms)]
    else:
        change = compare(name, old, new)
        usual, lines = change.action, change_lines(change)
    lines = [*details, *lines] or ["No setting changes."]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"{len(lines) - _MOST_LINES + 1:,} more lines are left out."]
    lines = [line if len(line) <= _LINE_CHARS else f"{line[: _LINE_CHARS - 1]}…" for line in lines]
    version = _latest(history).revision.version or 0
    message = signature.message or None
    return Revision(version + 1, time, action or usual, signature.author, message, lines)


def _check_known(catalog: Catalog, name: str) -> None:
    known = catalog.entries.keys() | catalog.histories.keys()
    if name not in known and name in catalog.faulty:
        raise ArmstreamError(f"{name!r} has no history, and cannot be read: {catalog.faulty[name]}")
    if name not in known:
        raise no_such("experiment", name, known)


def _latest(history: list[KeptRevision]) -> KeptRevision:
    """The latest entry that has a version. Before the first, there was no experiment."""
    versions = (kept for kept in reversed(history) if kept.revision.version)
    return next(versions, KeptRevision(Revision(0, None, "delete")))


def _unrecorded(
    name: str, history: list[KeptRevision], current: Experiment | None, stamp: Stamp
) -> list[KeptRevision]:
    """The entry for the record in force, if the stored history does not end with it."""
    latest = _latest(history)
    value, headers = write_stored(current, current.given_keys) if current else (None, None)
    with suppress(msgspec.DecodeError, UnicodeError):
        revision = msgspec.json.decode(stamp.revision_header or b"", type=Revision)
        if (revision.version or 0) > (latest.revision.version or 0):
            return [KeptRevision(revision, value, headers)]
    if value == latest.value:
        return []
    old = None
    with suppress(ArmstreamError):
        old = read_stored(name, latest.value, latest.headers) if latest.value else None
    if current and current == old:
        return []
    action = "found" if current and not history else None
    revision = next_revision(
        name, history, old, current, stamp.time, action=action, details=[_ELSEWHERE]
    )
    return [KeptRevision(revision, value, headers)]


def _add_stops(history: list[KeptRevision], stops: Sequence[Stop]) -> None:
    """Put in the stops that it lacks, each before the changes that came later."""
    recorded = {kept.revision.time for kept in history if kept.revision.action == "stop"}
    for time, together in groupby(stops, attrgetter("time")):
        if time in recorded:
            continue
        lines = [
            f"The guard on {stop.metric} stopped it: the mean was {stop.policy_mean:.4g} and the "
            f"holdout's {stop.holdout_mean:.4g}, which is surely worse by more than {stop.guard:g}."
            for stop in together
        ]
        place = len(history)
        while place and (history[place - 1].revision.time or 0) > time:
            place -= 1
        history.insert(place, KeptRevision(Revision(None, time, "stop", changes=lines)))
