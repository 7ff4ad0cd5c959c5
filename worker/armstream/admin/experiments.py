"""Read, apply, conclude, resume and delete experiments, each as a plan for `make_change`."""

import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from armstream.admin.changes import Change, note_uneven_holdouts, plan_change, resumed
from armstream.admin.conclusions import Winner, in_words, why_not_a_winner
from armstream.admin.experiments_topic import Write, make_change, read_catalog
from armstream.admin.signature import UNSIGNED, Signature
from armstream.admin.sources import SourceChange, plan_sources
from armstream.decide.catalog import Catalog
from armstream.formats.experiments import write_stored
from armstream_schemas import ArmstreamError, Connection, Experiment, limits, parse_experiment
from armstream_schemas.errors import did_you_mean, no_such
from armstream_schemas.experiment import Conclusion
from armstream_schemas.experiment_file import ExperimentFile


class Standby(NamedTuple):
    """A relearned model: the time of its announcement, and sentences about it for the history."""

    time: int
    details: tuple[str, ...] = ()


def read_experiments(connection: Connection) -> dict[str, Experiment]:
    """Every experiment in force, resolved and with its epoch."""
    return read_catalog(connection).experiments()


def apply_experiments(
    connection: Connection,
    definitions: Mapping[str, Any],
    *,
    reset: Collection[str] = (),
    signature: Signature = UNSIGNED,
    dry_run: bool = False,
) -> list[Change]:
    """`apply_file` for experiments alone, each given as a mapping or an Experiment."""
    experiments = {name: parse_experiment(name, given) for name, given in definitions.items()}
    file = ExperimentFile(experiments)
    return apply_file(connection, file, reset=reset, signature=signature, dry_run=dry_run)[0]


def apply_file(
    connection: Connection,
    file: ExperimentFile,
    *,
    reset: Collection[str] = (),
    standbys: Mapping[str, Standby] = {},
    signature: Signature = UNSIGNED,
    dry_run: bool = False,
) -> tuple[list[Change], list[SourceChange]]:
    """Create or change experiments and sources, as one change. Deletes none.

    Everything is checked before anything is published. A setting that a definition leaves out
    keeps its stored default, whatever this release would fill in. `standbys` replace the
    models which cannot carry over. For a dry run, they need not exist yet.
    """
    for name in {*reset, *standbys} - file.experiments.keys():
        verb, hint = "reset" if name in reset else "relearn", did_you_mean(name, file.experiments)
        raise ArmstreamError(f"cannot {verb} {name!r}: it is not among those being applied{hint}")
    for name in standbys.keys() & reset:
        raise ArmstreamError(f"cannot both reset and relearn {name!r}: give one of the two")

    def plan(catalog: Catalog) -> tuple[tuple[list[Change], list[SourceChange]], list[Write]]:
        for name in () if dry_run else standbys:
            check_announced(catalog, name, standbys[name].time)
        changes, writes = _plan_experiments(catalog, file.experiments, reset, standbys)
        coming = {change.name: change.experiment for change in changes}
        source_changes, source_writes = plan_sources(connection, catalog, file.sources, coming)
        return (changes, source_changes), writes + source_writes

    return make_change(connection, plan, signature=signature, dry_run=dry_run)


def conclude_experiment(
    connection: Connection,
    name: str,
    winner: Winner | None,
    *,
    epoch: int | None = None,
    signature: Signature = UNSIGNED,
) -> Experiment:
    """Serve the winner to everyone, or with None, reopen. Returns the experiment as it now is.

    `epoch` is the one whose results the winner was chosen by. After a reset they no longer count.
    """

    def plan(catalog: Catalog) -> tuple[Experiment, list[Write]]:
        old = to_change(catalog, "conclude", name, epoch)
        conclusion = None
        if winner is not None:
            if problem := why_not_a_winner(old, winner):
                raise ArmstreamError(f"cannot conclude {name}: {problem}")
            # Its results stand as of the first conclusion, even if the winner is corrected.
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            conclusion = Conclusion(winner, old.concluded.time if old.concluded else now)
        new = replace(old, concluded=conclusion)
        record = record_of(name, new, old.given_keys - {"concluded"})._replace(action="reopen")
        if winner is not None:
            record = record._replace(
                action="conclude", details=(f"The winner is {in_words(winner)}.",)
            )
        return new, [] if new == old else [record]

    return make_change(connection, plan, signature=signature)


def resume_experiment(
    connection: Connection, name: str, stopped: Experiment, *, signature: Signature = UNSIGNED
) -> Experiment:
    """End the stops of `stopped`, as a replica has it. Returns the experiment as it now is."""

    def plan(catalog: Catalog) -> tuple[Experiment, list[Write]]:
        old = to_change(catalog, "resume", name, stopped.epoch)
        new = resumed(old, stopped.stops, time.time_ns() // 1_000_000)
        details = tuple(
            f"The guard on {stop.metric} starts afresh." for stop in old.standing(stopped.stops)
        )
        record = record_of(name, new, old.given_keys)._replace(action="resume", details=details)
        return new, [] if new == old else [record]

    return make_change(connection, plan, signature=signature)


def note_in_history(
    connection: Connection, name: str, action: str, details: tuple[str, ...], signature: Signature
) -> None:
    """Record something that was done to an experiment and that changes none of its settings."""

    def plan(catalog: Catalog) -> tuple[None, list[Write]]:
        stored = to_change(catalog, action, name, None)
        record = record_of(name, stored, stored.given_keys)
        return None, [record._replace(action=action, details=details)]

    make_change(connection, plan, signature=signature)


def to_change(catalog: Catalog, verb: str, name: str, epoch: int | None) -> Experiment:
    """The stored experiment that a command changes, if it is still of the `epoch` that it saw."""
    if name in catalog.faulty:
        # Publishing an earlier definition would undo the latest.
        raise ArmstreamError(f"cannot {verb} {name}: {cannot_read(catalog, name)}")
    if name not in catalog.entries:
        raise no_such("experiment", name, catalog.entries)
    experiment = catalog.entries[name].experiment
    if epoch not in (None, experiment.epoch):
        raise ArmstreamError(f"cannot {verb} {name}: it has just been reset; look again")
    return experiment


def delete_experiments(
    connection: Connection, names: Collection[str], *, signature: Signature = UNSIGNED
) -> None:
    """Remove experiments and their models. Pending decisions still get their outcomes."""

    def plan(catalog: Catalog) -> tuple[None, list[Write]]:
        stored = catalog.entries.keys() | catalog.faulty.keys()
        for name in names:
            if name not in stored and name in catalog.sources:
                raise ArmstreamError(f"{name!r} is a source: remove it with --source")
            if name not in stored:
                raise no_such("experiment", name, stored)
            # The source would make a dead letter of every record.
            for source in catalog.sources_of(name):
                raise ArmstreamError(
                    f"the source {source!r} feeds {name!r}: apply the source without it, "
                    "or first remove the source with `armstream delete --source`"
                )
        return None, [Write(name.encode()) for name in names]

    make_change(connection, plan, signature=signature)


def check_announced(catalog: Catalog, name: str, relearning: int) -> None:
    """Raise ArmstreamError unless the standby of this relearning may be put in force."""
    if catalog.relearnings.get(name) != relearning:
        raise ArmstreamError(
            f"{name} was changed meanwhile, so this change was not made; try again"
        )


def cannot_read(catalog: Catalog, name: str) -> str:
    """Why the last record of a faulty experiment is not in force."""
    return f"its latest definition cannot be read here: {catalog.faulty[name]}"


def _plan_experiments(
    catalog: Catalog,
    experiments: Mapping[str, Experiment],
    reset: Collection[str],
    standbys: Mapping[str, Standby],
) -> tuple[list[Change], list[Write]]:
    current = catalog.experiments()
    if len(current.keys() | catalog.stopped | experiments.keys()) > limits.EXPERIMENTS:
        raise ArmstreamError(f"that would make more than {limits.EXPERIMENTS:,} experiments")
    changes, writes = [], []
    for name, new in experiments.items():
        if name in catalog.stopped and name not in reset:
            raise ArmstreamError(
                f"experiments.{name}: {cannot_read(catalog, name)}; apply it where it can be "
                f"read, or to forget what it has learned and start again, use --reset {name}"
            )
        old = current.get(name)
        standby, epoch = standbys.get(name, Standby(0)), _epoch(catalog, name)
        change = plan_change(
            name, old, new, reset=name in reset, new_epoch=epoch, relearning=standby.time
        )
        changes.append(change)
        # The record must also be replaced if it counts as given a key that is now a default.
        is_outdated = name in catalog.faulty or (old and not old.given_keys <= new.given_keys)
        if change.action != "unchanged" or is_outdated:
            record = record_of(name, change.experiment, new.given_keys)
            if change.action == "relearn":
                record = record._replace(action="relearn", details=standby.details)
            writes.append(record)
    note_uneven_holdouts(changes, current)
    return changes, writes


def _epoch(catalog: Catalog, name: str) -> int:
    """The epoch for a new start: the time, unless the previous epoch is not yet past."""
    previous = catalog.entries.get(name) or catalog.ended.get(name)
    return max(time.time_ns() // 1_000_000, previous.terms.epoch + 1 if previous else 0)


def record_of(name: str, experiment: Experiment, given_keys: frozenset[str]) -> Write:
    return Write(name.encode(), *write_stored(experiment, given_keys))
