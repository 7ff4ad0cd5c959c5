"""Read, apply, conclude and delete experiments: the `experiments` topic, keyed by name."""

import time
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from armstream.admin.changes import Change, note_uneven_holdouts, plan_change
from armstream.admin.conclusions import Winner, why_not_a_winner
from armstream.admin.experiments_topic import publish, read_records
from armstream.connect.kafka_clients import explained, open_admin
from armstream.formats.experiments import (
    read_stored,
    write_stored,
)
from armstream_schemas import ArmstreamError, Connection, Experiment, limits, parse_experiment
from armstream_schemas.errors import did_you_mean, no_such
from armstream_schemas.experiment import Conclusion
from armstream_schemas.stored_source import source_name

_HOUR_MS = 3_600_000


@dataclass
class _Records:
    """What the topic still holds for one name."""

    live: list[Any] = field(default_factory=list)
    deleted: list[Any] = field(default_factory=list)
    last_offset: int = -1


def read_experiments(connection: Connection) -> dict[str, Experiment]:
    """Every live experiment, resolved and with its epoch."""
    return _live_experiments(_read(connection))


def read_with_faults(connection: Connection) -> tuple[dict[str, Experiment], dict[str, str]]:
    """Also why a name's last record cannot be read here, as when its policy is not installed."""
    stored, faults = _read(connection), {}
    current = _live_experiments(stored)
    for name, records in stored.items():
        for record in records.live[-1:]:
            try:
                read_stored(name, record.value, record.headers)
            except ArmstreamError as error:
                faults[name] = f"its latest definition cannot be read here ({error})"
    return current, faults


def apply_experiments(
    connection: Connection,
    definitions: Mapping[str, Any],
    *,
    reset: Collection[str] = (),
    dry_run: bool = False,
) -> list[Change]:
    """Create or change experiments, each given as a mapping or an Experiment. Deletes none.

    Everything is checked before anything is published. A setting that a definition leaves out
    keeps its stored default, whatever this release would fill in.
    """
    experiments = {name: parse_experiment(name, given) for name, given in definitions.items()}
    for name in set(reset) - experiments.keys():
        hint = did_you_mean(name, experiments)
        raise ArmstreamError(f"cannot reset {name!r}: it is not among those being applied{hint}")
    topic, stored = _topic_identity(connection), _read(connection)
    live = {name for name, records in stored.items() if records.live}
    if len(live | experiments.keys()) > max(limits.EXPERIMENTS, len(live)):
        raise ArmstreamError(f"that would make more than {limits.EXPERIMENTS:,} experiments")

    current = _live_experiments(stored)
    changes, to_publish = [], {}
    for name, new in experiments.items():
        records, old = stored.get(name, _Records()), current.get(name)
        previous = old or _latest(name, records.deleted)
        epoch = _new_epoch(f"{topic}/{name}/{records.last_offset}", previous)
        change = plan_change(name, old, new, reset=name in reset, new_epoch=epoch)
        changes.append(change)
        if change.action != "unchanged" or _is_outdated(name, records.live[-1], new):
            to_publish[name] = _record(name, change.experiment, new.given_keys)
    note_uneven_holdouts(changes, current)
    if to_publish and not dry_run:
        publish(connection, list(to_publish.values()))
    return changes


def conclude_experiment(connection: Connection, name: str, winner: Winner | None) -> Experiment:
    """Serve the winner to everyone, or with None, reopen. Returns the experiment as it now is."""
    current, faults = read_with_faults(connection)
    if name in faults:
        # Publishing an earlier definition would undo the latest.
        raise ArmstreamError(f"cannot conclude {name}: {faults[name]}")
    if (old := current.get(name)) is None:
        raise no_such("experiment", name, current)
    conclusion = None
    if winner is not None:
        if problem := why_not_a_winner(old, winner):
            raise ArmstreamError(f"cannot conclude {name}: {problem}")
        # Its results stand as of the first conclusion, even if the winner is corrected.
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        conclusion = Conclusion(winner, old.concluded.time if old.concluded else now)
    new = replace(old, concluded=conclusion)
    if new != old:
        publish(connection, [_record(name, new, old.given_keys - {"concluded"})])
    return new


def delete_experiments(connection: Connection, names: Collection[str]) -> None:
    """Remove experiments and their models. Pending decisions still get their outcomes."""
    live = {name for name, records in _read(connection).items() if records.live}
    for name in set(names) - live:
        raise no_such("experiment", name, live)
    publish(connection, [{"key": name.encode(), "value": None} for name in names])


def _record(name: str, experiment: Experiment, given_keys: frozenset[str]) -> dict[str, Any]:
    value, headers = write_stored(experiment, given_keys)
    return {"key": name.encode(), "value": value, "headers": headers}


def _new_epoch(seen: str, previous: Experiment | None) -> int:
    """A moment in the coming hour, which `seen` picks.

    So clients that saw the same records choose the same epoch, and need no lock to agree.
    """
    now = time.time_ns() // 1_000_000
    moment = now + 1 + (zlib.crc32(seen.encode()) - now) % _HOUR_MS
    return max(moment, previous.epoch + 1 if previous else 0)


def _topic_identity(connection: Connection) -> str:
    """Tells this `experiments` topic from one of the same name on another cluster."""
    with explained(connection), open_admin(connection) as admin:
        [topic] = admin.describe_topics([connection.topics.experiments])
    return f"{topic['name']}/{topic.get('topic_id')}"


def _is_outdated(name: str, last_record: Any, new: Experiment) -> bool:
    """Whether the record is invalid, or counts as given a key that is now left to its default."""
    stored = _latest(name, [last_record])
    return stored is None or not stored.given_keys <= new.given_keys


def _live_experiments(stored: Mapping[str, _Records]) -> dict[str, Experiment]:
    latest = {name: _latest(name, it.live) for name, it in stored.items()}
    return {name: experiment for name, experiment in latest.items() if experiment}


def _latest(name: str, records: list[Any]) -> Experiment | None:
    """Any program may write to the topic, so pass over what is not an experiment."""
    for record in reversed(records):
        with suppress(ArmstreamError):
            return read_stored(name, record.value, record.headers)
    return None


def _read(connection: Connection) -> dict[str, _Records]:
    stored: dict[str, _Records] = {}
    for record in read_records(connection):
        if source_name(record.key) is None:
            _take(stored, record)
    return stored


def _take(stored: dict[str, _Records], record: Any) -> None:
    name = (record.key or b"").decode(errors="replace")
    records = stored.setdefault(name, _Records())
    records.last_offset = record.offset
    if record.value is None:
        records.deleted += records.live
        records.live = []
    else:
        records.live.append(record)
