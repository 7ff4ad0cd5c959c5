"""Read, apply and delete sources. They share the `experiments` topic with the experiments."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from armstream.admin.changes import Difference
from armstream.admin.experiments_topic import Write, make_change, read_catalog
from armstream.connect.admin_client import administering
from armstream.connect.read_topic import reading
from armstream.decide.catalog import Catalog
from armstream_schemas import ArmstreamError, Connection, Experiment, limits
from armstream_schemas.errors import did_you_mean, no_such
from armstream_schemas.source import Source
from armstream_schemas.source_checks import oldest_context, source_warnings
from armstream_schemas.source_file import parse_source, spell_source
from armstream_schemas.stored_source import (
    StoredSource,
    UnreadableSource,
    source_key,
)


@dataclass(frozen=True)
class SourceChange:
    """`restart` means that it reads another topic now, or one that was deleted and made again."""

    name: str
    action: Literal["create", "update", "restart", "unchanged"]
    stored: StoredSource
    differences: list[Difference]
    warnings: list[str] = field(default_factory=list)
    # Contexts from before this time get no decision.
    oldest_context: int = 0


def read_sources(connection: Connection) -> dict[str, Source]:
    """Every live source that this release can read."""
    return readable_sources(read_catalog(connection))


def apply_sources(
    connection: Connection, definitions: Mapping[str, Any], *, dry_run: bool = False
) -> list[SourceChange]:
    """Create or change sources, each given as a mapping or a Source. Deletes none."""
    sources = {name: parse_source(name, given) for name, given in definitions.items()}
    return make_change(
        connection, lambda catalog: plan_sources(connection, catalog, sources, {}), dry_run=dry_run
    )


def plan_sources(
    connection: Connection,
    catalog: Catalog,
    sources: Mapping[str, Source],
    coming: Mapping[str, Experiment],
) -> tuple[list[SourceChange], list[Write]]:
    """Check everything, as it will be once the experiments `coming` are applied too."""
    stored = catalog.sources
    if len(stored.keys() | sources.keys()) > max(limits.SOURCES, len(stored)):
        raise ArmstreamError(f"that would make more than {limits.SOURCES:,} sources")
    experiments = {**catalog.experiments(), **coming}
    in_force = {**readable_sources(catalog), **sources}
    for name, source in in_force.items():
        for experiment in source.experiments:
            is_touched = name in sources or experiment in coming
            if is_touched and (problem := _misfit(source, experiment, experiments)):
                raise ArmstreamError(f"sources.{name}: {problem}")
    changes = [
        _with_warnings(_plan(connection, name, stored.get(name), source), in_force, experiments)
        for name, source in sources.items()
    ]
    return changes, [
        Write(source_key(change.name), msgspec.json.encode(change.stored))
        for change in changes
        if change.action != "unchanged"
    ]


def delete_sources(connection: Connection, names: Collection[str]) -> None:
    """Stop reading. Windows no longer wait for these sources."""

    def plan(catalog: Catalog) -> tuple[None, list[Write]]:
        for name in set(names) - catalog.sources.keys():
            raise no_such("source", name, catalog.sources)
        return None, [Write(source_key(name)) for name in names]

    make_change(connection, plan)


def readable_sources(catalog: Catalog) -> dict[str, Source]:
    """The definitions of the catalog's sources, but for those of a later release."""
    return {
        name: stored.source
        for name, stored in catalog.sources.items()
        if not isinstance(stored, UnreadableSource)
    }


def _misfit(source: Source, name: str, experiments: Mapping[str, Experiment]) -> str | None:
    """Why every record of the source would be a dead letter for that experiment."""
    if not (experiment := experiments.get(name)):
        cure = did_you_mean(name, experiments) or "; apply it first, or put it in the same file"
        return f"no experiment {name!r}{cure}"
    rewards, contexts = source.rewards, source.contexts
    if rewards and rewards.unit and not experiment.reward.by_unit:
        return f"its rewards name a unit, so {name!r} needs reward: {{by_unit: last}}, or first"
    if rewards and not rewards.arm and experiment.positions > 1:
        return f"{name!r} has positions, so give rewards.arm"
    for metric in rewards.metrics if rewards else ():
        if metric not in experiment.metrics:
            cure = did_you_mean(metric, experiment.metrics) or "; declare it under its metrics"
            return f"{name!r} has no metric {metric!r}{cure}"
    if contexts and not contexts.arms and experiment.any_arms:
        return f"{name!r} has arms: any, so give contexts.arms"
    if contexts and not contexts.item and experiment.per_item:
        return f"{name!r} has per_item, so give contexts.item"
    return None


def _with_warnings(
    change: SourceChange, sources: Mapping[str, Source], experiments: Mapping[str, Experiment]
) -> SourceChange:
    source, warnings = sources[change.name], list(source_warnings(change.name, sources))
    name = source.experiments[0]
    experiment = experiments[name]
    if oldest := oldest_context(source, change.stored.epoch, experiment):
        warnings.append(
            f"start: contexts up to {experiment.reward.window} old are decided now, and earn only "
            f"what follows; older ones are expired, unless {name!r} has a max_age"
        )
    if source.contexts and experiment.keep_features == "declared":
        warnings += [
            f"contexts.features.{feature}: {name!r} does not declare it, so it is dropped"
            for feature in source.contexts.features
            if feature not in experiment.features
        ]
    return replace(change, warnings=warnings, oldest_context=oldest)


def _plan(connection: Connection, name: str, old: StoredSource | None, new: Source) -> SourceChange:
    partitions, topic_id = _describe(connection, name, new.topic)
    is_known = not isinstance(old, UnreadableSource)
    before = dict(_flat(spell_source(old.source))) if old and is_known else {}
    after = dict(_flat(spell_source(new))) if old else {}
    keys = [key for key in before | after if before.get(key) != after.get(key)]
    differences = [Difference(key, before.get(key), after.get(key)) for key in keys]
    is_same_name = old is not None and old.source.topic == new.topic
    if old and is_same_name and old.topic_id in (None, topic_id):
        stored = StoredSource(new, old.epoch, old.starts, old.topic_id)
        return SourceChange(name, "update" if keys else "unchanged", stored, differences)
    starts = []
    # All that a remade topic holds came after the source began.
    if new.start == "latest" and not is_same_name:
        with reading(connection) as reader:
            ends = reader.ends(partitions)
        starts = [ends[partition] for partition in partitions]
    epoch = max(time.time_ns() // 1_000_000, old.epoch + 1 if old else 0)
    stored = StoredSource(new, epoch, starts, topic_id)
    return SourceChange(name, "restart" if old else "create", stored, differences)


def _describe(
    connection: Connection, name: str, topic: str
) -> tuple[list[tuple[str, int]], str | None]:
    """The topic's partitions, and its id."""
    topics = connection.topics
    if topic in set(topics) - {topics.decisions, topics.outcomes}:
        raise ArmstreamError(f"sources.{name}: {topic} is armstream's own; name another topic")
    with administering(connection) as admin:
        if not (found := admin.describe([topic]).get(topic)):
            cure = did_you_mean(topic, admin.topic_names()) or "; create it first"
            raise ArmstreamError(f"sources.{name}: there is no topic {topic!r}{cure}")
    return found.partitions, found.id


def _flat(definition: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in definition.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{above}{key}.")
        else:
            yield above + key, value
