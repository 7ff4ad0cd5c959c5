"""Read, apply and delete experiments: the `experiments` topic, keyed by name."""

import hashlib
import time
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from armstream_producers.changes import Change, plan_change
from armstream_producers.kafka_clients import (
    REQUEST_TIMEOUT_MS,
    explained,
    open_consumer,
    open_producer,
    partitions_of,
)
from armstream_schemas import ArmstreamError, Connection, Experiment, limits, parse_experiment
from armstream_schemas.errors import did_you_mean

# A digest of the definition as it was written, before defaults were filled in.
_DIGEST_HEADER = "armstream-definition"


@dataclass
class _History:
    """What the topic still holds for one name."""

    values: list[bytes] = field(default_factory=list)
    before_delete: list[bytes] = field(default_factory=list)
    digest: bytes | None = None


def read_experiments(connection: Connection) -> dict[str, Experiment]:
    """Every live experiment, resolved and with its epoch."""
    latest = {name: _latest(name, it.values) for name, it in _read(connection).items()}
    return {name: experiment for name, experiment in latest.items() if experiment}


def apply_experiments(
    connection: Connection,
    definitions: Mapping[str, Any],
    *,
    reset: Collection[str] = (),
    dry_run: bool = False,
) -> list[Change]:
    """Create or change experiments, each given as a mapping or an Experiment. Deletes none.

    Everything is checked before anything is published. A definition that is the same as when it
    was last applied keeps its stored defaults, whatever this release would fill in.
    """
    experiments = {name: parse_experiment(name, given) for name, given in definitions.items()}
    for name in set(reset) - experiments.keys():
        hint = did_you_mean(name, experiments)
        raise ArmstreamError(f"cannot reset {name!r}: it is not among those being applied{hint}")
    stored = _read(connection)
    live = {name for name, history in stored.items() if history.values}
    if len(live | experiments.keys()) > max(limits.EXPERIMENTS, len(live)):
        raise ArmstreamError(f"that would make more than {limits.EXPERIMENTS:,} experiments")

    changes, records = [], []
    for name, new in experiments.items():
        history, digest = stored.get(name, _History()), _digest(definitions[name])
        old = _latest(name, history.values)
        if old and digest == history.digest and name not in reset:
            new = old
        previous = old or _latest(name, history.before_delete)
        epoch = max(time.time_ns() // 1_000_000, previous.epoch + 1 if previous else 0)
        change = plan_change(name, old, new, reset=name in reset, new_epoch=epoch)
        changes.append(change)
        if change.action != "unchanged" or digest != history.digest:
            value = msgspec.json.encode(change.experiment)
            records.append(
                {"key": name.encode(), "value": value, "headers": [(_DIGEST_HEADER, digest)]}
            )
    if records and not dry_run:
        _publish(connection, records)
    return changes


def delete_experiments(connection: Connection, names: Collection[str]) -> None:
    """Remove experiments and their models. Pending decisions still get their outcomes."""
    live = {name for name, history in _read(connection).items() if history.values}
    for name in set(names) - live:
        raise ArmstreamError(f"no experiment {name!r}{did_you_mean(name, live)}")
    _publish(connection, [{"key": name.encode(), "value": None} for name in names])


def _digest(definition: Any) -> bytes:
    return hashlib.sha256(msgspec.json.encode(definition)).hexdigest().encode()


def _latest(name: str, values: list[bytes]) -> Experiment | None:
    """Any program may write to the topic, so pass over what is not an experiment."""
    for value in reversed(values):
        with suppress(ArmstreamError, ValueError, RecursionError):
            return parse_experiment(name, msgspec.json.decode(value))
    return None


def _read(connection: Connection) -> dict[str, _History]:
    topic = connection.topics.experiments
    partitions = partitions_of(connection, topic)[topic]
    stored: dict[str, _History] = {}
    with explained(connection), closing(open_consumer(connection)) as consumer:
        consumer.assign(partitions)
        ends = consumer.end_offsets(partitions)
        deadline = time.monotonic() + 4 * REQUEST_TIMEOUT_MS / 1000
        while any((consumer.position(it, REQUEST_TIMEOUT_MS) or 0) < ends[it] for it in partitions):
            if time.monotonic() > deadline:
                raise ArmstreamError(f"timed out reading {topic} from {connection.brokers}")
            for records in consumer.poll(timeout_ms=100).values():
                for record in records:
                    _take(stored, record)
    return stored


def _take(stored: dict[str, _History], record: Any) -> None:
    name = (record.key or b"").decode(errors="replace")
    history = stored.setdefault(name, _History())
    history.digest = dict(record.headers).get(_DIGEST_HEADER)
    if record.value is None:
        history.before_delete += history.values
        history.values = []
    else:
        history.values.append(record.value)


def _publish(connection: Connection, records: list[dict[str, Any]]) -> None:
    with explained(connection):
        producer = open_producer(connection)
        try:
            for sent in [producer.send(connection.topics.experiments, **it) for it in records]:
                sent.get(timeout=REQUEST_TIMEOUT_MS / 1000)
        finally:
            producer.close(timeout=1)
