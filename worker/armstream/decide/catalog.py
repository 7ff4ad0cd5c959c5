"""The experiments in force, built from the records of the `experiments` topic."""

from collections.abc import Sequence, Set
from itertools import islice
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from armstream.formats.chunks import MetricTerms, Terms
from armstream.formats.experiments import (
    RELEARNING_KEY,
    UnreadableExperiment,
    epoch_in,
    lineage_of,
    read_stored,
)
from armstream.formats.records import Headers, Refused
from armstream.formats.revisions import HISTORY_KEY, REVISION_HEADER, Stamp
from armstream.formats.snapshots import Snapshot
from armstream_schemas import ArmstreamError, Experiment, limits
from armstream_schemas.errors import did_you_mean
from armstream_schemas.experiment_parts import Stop
from armstream_schemas.stored_source import StoredSource, read_stored_source, source_name
from armstream_schemas.times import duration_ms

_WHY_STOPPED = "it is stopped here, as it may need a later release or a policy that is missing"

_FORMER_TERMS = 8
_TIME_DIGITS = 17


class Entry(Struct, frozen=True):
    """An experiment, with what every batch needs of it worked out once."""

    name: str
    experiment: Experiment
    terms: Terms
    arms: frozenset[str]
    # Arms that were removed, the latest first. An application that lags may still decide for one.
    former_arms: tuple[str, ...]
    max_age_ms: int | None
    lock_ms: int | None
    # The most `positions` that it has had, for the same reason as `former_arms`.
    most_positions: int
    # The latest terms before these, under which decisions may still be pending.
    former_terms: tuple[Terms, ...]

    @classmethod
    def of(cls, name: str, experiment: Experiment, before: "Entry | None" = None) -> Self:
        reward, arms = experiment.reward, frozenset(experiment.arm_names)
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
            positions=experiment.positions,
            by_unit=reward.by_unit,
            metrics=tuple(
                MetricTerms(name, metric.weight, metric.combine, metric.default)
                for name, metric in experiment.metrics.items()
            ),
            rollout=experiment.rollout,
        )
        had = (*before.experiment.arm_names, *before.former_arms) if before else ()
        former = tuple(islice((arm for arm in had if arm not in arms), limits.ARMS))
        max_age, lock = (
            duration_ms(text) if text else None for text in (experiment.max_age, experiment.lock)
        )
        most = max(experiment.positions, before.most_positions if before else 1)
        used = dict.fromkeys((before.terms, *before.former_terms) if before else ())
        former_terms = tuple(islice((old for old in used if old != terms), _FORMER_TERMS))
        return cls(name, experiment, terms, arms, former, max_age, lock, most, former_terms)

    def continues(self, lineage: str) -> bool:
        """Whether its model is of that lineage, or has been relearned from one that was."""
        if lineage == self.terms.lineage:
            return True
        return bool(self.experiment.relearned) and epoch_in(lineage) == str(self.terms.epoch)

    def available(self, now: int) -> frozenset[str]:
        """The arms that are inside their `from` and `until`."""
        if not self.experiment.lifetimes:
            return self.arms
        return self.arms - self.experiment.out_of_date(now)

    def eligible(self, offers: Sequence[list[str] | None], now: int) -> list[list[str]]:
        """The arms that each context may get, in the order that it offers them, each once."""
        if self.experiment.any_arms:
            return [list(dict.fromkeys(offer or ())) for offer in offers]
        available = self.available(now)
        every = [arm for arm in self.experiment.arm_names if arm in available]
        return [
            every if offer is None else [arm for arm in dict.fromkeys(offer) if arm in available]
            for offer in offers
        ]


class Catalog:
    """The experiments and sources that the records so far leave in force.

    The worker, the client and the commands all read the topic through this class.
    """

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        # What each name stood for before its last reset, deletion or stop.
        self.ended: dict[str, Entry] = {}
        # Why a name's last record is not in force.
        self.faulty: dict[str, str] = {}
        # The faulty names that have a definition which cannot be read here.
        self.stopped: set[str] = set()
        # The names of each experiment's sources of rewards, and of its sources of contexts.
        self.feeds: dict[str, tuple[str, ...]] = {}
        self.context_feeds: dict[str, tuple[str, ...]] = {}
        self.sources: dict[str, StoredSource] = {}
        # The time of each relearning that is under way. Any change of its experiment ends it.
        self.relearnings: dict[str, int] = {}
        # Each history, still packed, the latest written last; and each name's latest record.
        self.histories: dict[str, bytes] = {}
        self.stamps: dict[str, Stamp] = {}
        # The lineage and the stops of each latest snapshot that has any.
        self._stops: dict[str, tuple[str, tuple[Stop, ...]]] = {}
        # This changes with every record, and with every stop.
        self.version = 0

    def apply(
        self,
        key: bytes | None,
        value: bytes | None,
        headers: Headers | None = None,
        time: int | None = None,
    ) -> str | None:
        """Take in one record, and return its fault if it has one.

        A mistaken record leaves the previous definition in force. One that may be right, but that
        cannot be read here, stops its experiment.
        """
        self.version += 1
        key = key or b""
        if (name := source_name(key)) is not None:
            return self._apply_source(name, value)
        if key.startswith(HISTORY_KEY):
            self._apply_history(key.removeprefix(HISTORY_KEY).decode(errors="replace"), value)
            return None
        name = key.removeprefix(RELEARNING_KEY).decode(errors="replace")
        self.relearnings.pop(name, None)
        is_announcement = key.startswith(RELEARNING_KEY)
        if is_announcement and value and value.isdigit() and len(value) < _TIME_DIGITS:
            self.relearnings[name] = int(value)
        if key.startswith(b"\xff"):
            return None
        self.stamps[name] = Stamp(time, dict(headers or ()).get(REVISION_HEADER))
        if value is None and name not in self.histories:
            del self.stamps[name]
        self.faulty.pop(name, None)
        before = self.entries.get(name)
        if value is None:
            self.entries.pop(name, None)
            self.stopped.discard(name)
        elif before is None and len(self.entries) >= limits.EXPERIMENTS:
            self.faulty[name] = f"there are already {limits.EXPERIMENTS:,} experiments"
        else:
            try:
                self.entries[name] = Entry.of(name, read_stored(name, value, headers), before)
                self.stopped.discard(name)
                self._apply_stops(name)
            except UnreadableExperiment as error:
                self.entries.pop(name, None)
                self.stopped.add(name)
                self.faulty[name] = f"{error!s:.400} ({_WHY_STOPPED})"
            except ArmstreamError as error:
                self.faulty[name] = str(error)[:500]
        after = self.entries.get(name)
        if before and not (after and after.continues(before.terms.lineage)):
            self.ended[name] = before
            if len(self.ended) > limits.EXPERIMENTS:
                del self.ended[next(iter(self.ended))]
        return self.faulty.get(name)

    def follow_stops(self, name: str, snapshot: Snapshot | None) -> None:
        """Take in an experiment's latest snapshot, in which a guard may have stopped it."""
        if snapshot and snapshot.stops:
            self._stops[name] = snapshot.lineage, snapshot.stops
        elif self._stops.pop(name, None) is None:
            return
        self._apply_stops(name)

    def _apply_stops(self, name: str) -> None:
        if (entry := self.entries.get(name)) is None:
            return
        lineage, stops = self._stops.get(name, ("", ()))
        standing = entry.experiment.standing(stops) if entry.continues(lineage) else ()
        if standing != entry.experiment.stops:
            self.entries[name] = replace(entry, experiment=entry.experiment.stopped_by(standing))
            self.version += 1

    def _apply_history(self, name: str, value: bytes | None) -> None:
        self.histories.pop(name, None)
        if value is not None:
            self.histories[name] = value
        elif name not in self.entries:
            self.stamps.pop(name, None)

    def _apply_source(self, name: str, value: bytes | None) -> str | None:
        if value is None:
            self.sources.pop(name, None)
        elif name not in self.sources and len(self.sources) >= limits.SOURCES:
            return f"there are already {limits.SOURCES:,} sources"
        else:
            try:
                self.sources[name] = read_stored_source(name, value)
            except ArmstreamError as error:
                return str(error)[:500]
        self.feeds, self.context_feeds = {}, {}
        for source, stored in self.sources.items():
            feeds = self.feeds if stored.source.rewards else self.context_feeds
            for experiment in stored.source.experiments:
                feeds[experiment] = (*feeds.get(experiment, ()), source)
        return None

    def experiments(self) -> dict[str, Experiment]:
        return {name: entry.experiment for name, entry in self.entries.items()}

    def sources_of(self, name: str) -> tuple[str, ...]:
        """The names of an experiment's sources of either kind."""
        return self.feeds.get(name, ()) + self.context_feeds.get(name, ())

    def lineage(self, name: str) -> str | None:
        entry = self.entries.get(name)
        return entry.terms.lineage if entry else None

    def metrics(self, name: str) -> Set[str]:
        """The names of the metrics that an experiment declares now."""
        entry = self.entries.get(name)
        return entry.experiment.metrics.keys() if entry else frozenset()

    def unknown(self, name: str, suggest: bool = True) -> Refused:
        """Why a name that is not among the entries is refused. Suggesting another is slow."""
        name = name[: limits.NAME_CHARS]
        if fault := self.faulty.get(name):
            return Refused("unknown_experiment", f"experiment {name!r} is not valid: {fault}")
        hint = did_you_mean(name, list(self.entries)) if suggest else ""
        return Refused("unknown_experiment", f"no experiment {name!r}{hint}")
