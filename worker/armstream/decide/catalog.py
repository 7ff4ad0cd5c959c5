"""The experiments in force, built from the records of the `experiments` topic."""

from typing import NamedTuple

import msgspec

from armstream.formats.chunks import Terms
from armstream.formats.snapshots import lineage_of
from armstream_schemas import ArmstreamError, Experiment, limits, parse_experiment
from armstream_schemas.times import duration_ms


class Entry(NamedTuple):
    """An experiment, with what every batch needs of it worked out once."""

    name: str
    experiment: Experiment
    terms: Terms
    arms: frozenset[str]
    max_age_ms: int | None
    lock_ms: int | None


class Catalog:
    """`version` changes with every record. `faulty` says why a name's last record was not used."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.faulty: dict[str, str] = {}
        self.version = 0

    def apply(self, key: bytes | None, value: bytes | None) -> str | None:
        """Take in one record. A faulty one changes no experiment, and its fault is returned."""
        name = (key or b"").decode(errors="replace")
        self.version += 1
        self.faulty.pop(name, None)
        if value is None:
            self.entries.pop(name, None)
            return None
        try:
            if name not in self.entries and len(self.entries) >= limits.EXPERIMENTS:
                raise ArmstreamError(f"there are already {limits.EXPERIMENTS:,} experiments")
            self.entries[name] = _entry(name, parse_experiment(name, msgspec.json.decode(value)))
        except (ArmstreamError, ValueError, RecursionError) as error:
            self.faulty[name] = str(error)[:500]
        return self.faulty.get(name)

    def lineage(self, name: str) -> str | None:
        entry = self.entries.get(name)
        return entry.terms.lineage if entry else None


def _entry(name: str, experiment: Experiment) -> Entry:
    reward = experiment.reward
    terms = Terms(
        epoch=experiment.epoch,
        lineage=lineage_of(experiment),
        window_ms=reward.window_ms,
        grace_ms=reward.grace_ms,
        default=reward.default,
        range=reward.range,
        combine=reward.combine,
        learn=reward.learn,
        needs_shown=reward.needs_shown,
        holdout=experiment.holdout,
    )
    max_age, lock = (
        duration_ms(it) if it else None for it in (experiment.max_age, experiment.lock)
    )
    return Entry(name, experiment, terms, frozenset(experiment.arm_names), max_age, lock)
