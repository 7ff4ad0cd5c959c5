"""The first half of a step: decode a batch and group it by experiment, changing nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.engine.chunking import from_chunk
from armstream.engine.ingest.decoding import Read, read_contexts, read_rewards
from armstream.formats.experiments import epoch_in, relearning_in
from armstream.formats.records import Batch, Record
from armstream.formats.relay import Relayed
from armstream.formats.state import StoredReward, sent_metrics
from armstream.formats.stored import unpack
from armstream.formats.updates import AnyUpdate, read_update

T = TypeVar("T")


class Rewards(NamedTuple):
    """One experiment's rewards, each with its record."""

    experiment: str
    events: list[StoredReward]
    records: list[Record]

    def pick(self, rows: Sequence[int]) -> "Rewards":
        name, events, records = self
        return Rewards(name, [events[row] for row in rows], [records[row] for row in rows])


class Intake:
    """A batch of records, decoded and sorted by what the shard and the learner must do with them.

    `drawn` are decisions that their units' shards have made, for this one to open. `rewards` name
    an id, and `unit_rewards` a unit. `unit_messages` are what shards tell each other in order to
    credit those.
    """

    def __init__(self, batch: Batch, now: int) -> None:
        self.records = len(batch)
        self.updates = [(record.offset, read_update(record.value)) for record in batch.updates]
        self.sourced = batch.sourced
        self.drawn: list[Decisions] = []
        self.unit_messages: list[Relayed] = []
        context_records: list[Record] = []
        reward_records: list[Record] = []
        for record in batch.relay:
            relayed = unpack(record.value or b"", Relayed)
            if relayed.chunk:
                self.drawn.append(from_chunk(relayed.chunk, relayed.contexts))
            elif relayed.contexts or relayed.rewards:
                context_records += relayed.contexts
                reward_records += relayed.rewards
            else:
                self.unit_messages.append(relayed)
        relayed_count = len(context_records)
        for sourced in batch.sourced:
            context_records += sourced.contexts
            reward_records += sourced.rewards
        contexts = read_contexts(context_records + batch.contexts)
        rewards = read_rewards(reward_records + batch.rewards, now)
        self.contexts = [Contexts.of(events, records) for _, events, records in _groups(contexts)]
        # How many of each experiment's contexts, the first, have been read by another shard.
        self.relayed_contexts = Counter(contexts.experiments[:relayed_count])
        self.rewards: list[Rewards] = []
        self.unit_rewards: list[Rewards] = []
        for group in _groups(rewards):
            self._sort(Rewards(*group))
        self.refused = contexts.refused + rewards.refused

    def is_ahead_of(self, catalog: Catalog) -> bool:
        """Whether this names an experiment, epoch, arm or metric that may be newly applied."""
        entries = catalog.entries
        return (
            any(rewards.experiment not in entries for rewards in self.rewards)
            or any(
                not _takes_units(entries.get(rewards.experiment)) for rewards in self.unit_rewards
            )
            or any(
                _names_new_metric(rewards, entries[rewards.experiment])
                for rewards in self.rewards + self.unit_rewards
            )
            or any(_is_update_ahead(update, catalog) for _, update in self.updates)
            or any(
                _is_ahead(contexts, entries.get(contexts.experiment)) for contexts in self.contexts
            )
        )

    def _sort(self, rewards: Rewards) -> None:
        marks = [reward.mark for reward in rewards.events]
        if "unit" not in marks:
            self.rewards.append(rewards)
            return
        self.unit_rewards.append(
            rewards.pick([at for at, mark in enumerate(marks) if mark == "unit"])
        )
        self.rewards.append(rewards.pick([at for at, mark in enumerate(marks) if mark != "unit"]))


def _is_update_ahead(update: AnyUpdate, catalog: Catalog) -> bool:
    relearning = getattr(update, "relearning", 0)
    if relearning and relearning != catalog.relearnings.get(update.experiment):
        return True
    lineage = catalog.lineage(update.experiment)
    # Decisions from before a relearning may be pending for days.
    is_earlier = epoch_in(update.lineage) == epoch_in(lineage or "") and (
        relearning_in(update.lineage) < relearning_in(lineage or "")
    )
    return update.lineage != lineage and not is_earlier


def _takes_units(entry: Entry | None) -> bool:
    return bool(entry and entry.terms.by_unit)


def _names_new_metric(rewards: Rewards, entry: Entry) -> bool:
    return not set().union(*sent_metrics(rewards.events)).issubset(entry.experiment.metrics)


def _is_ahead(contexts: Contexts, entry: Entry | None) -> bool:
    if entry is None:
        return True
    decided = list(filter(None, contexts.decided))
    if any(
        (decision.epoch or 0) > entry.terms.epoch
        or len(decision.ranking or ()) > entry.most_positions
        for decision in decided
    ):
        return True
    offered = chain.from_iterable(filter(None, contexts.arms))
    chosen = (str(decision.arm) for decision in decided if decision.arm is not None)
    return not (entry.experiment.any_arms or entry.arms.issuperset(chain(offered, chosen)))


def _groups(read: Read[T]) -> Iterator[tuple[str, list[T], list[Record]]]:
    names, events, records, _ = read
    if names and names.count(names[0]) == len(names):
        yield names[0], events, records
        return
    rows: defaultdict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        rows[name].append(row)
    for name, own in rows.items():
        yield name, [events[row] for row in own], [records[row] for row in own]
