"""The first half of a step: decode a batch, changing nothing."""

from collections import defaultdict

from armstream.decide.catalog import Catalog
from armstream.engine.ingest.decoding import Ask, Signal, read_context, read_reward
from armstream.engine.router import Relayed
from armstream.formats.chunks import Drawn
from armstream.formats.history import History
from armstream.formats.records import Batch, Record, Refused
from armstream.formats.stored import unpack
from armstream.formats.updates import Update

Context = tuple[Record, str, Ask]
Reward = tuple[Record, Signal]


class Intake:
    """A decoded batch. Contexts and rewards are grouped by the name of their experiment."""

    def __init__(self, batch: Batch, now: int) -> None:
        self.contexts: defaultdict[str, list[Context]] = defaultdict(list)
        self.rewards: defaultdict[str, list[Reward]] = defaultdict(list)
        self.drawn: list[Drawn] = []
        self.refused: list[tuple[Record, Refused]] = []
        self.updates: list[tuple[int, Update | History]] = [
            (record.offset, unpack(record.value or b"", Update | History))  # type: ignore[arg-type]
            for record in batch.updates
        ]
        for record in batch.relay:
            relayed = unpack(record.value or b"", Relayed)
            if drawn := relayed.drawn():
                self.drawn.append(drawn)
            else:
                self._read(relayed.contexts, relayed.rewards, now)
        self._read(batch.contexts, batch.rewards, now)

    def _read(self, contexts: list[Record], rewards: list[Record], now: int) -> None:
        for record in contexts:
            try:
                id, ask = read_context(record)
                self.contexts[ask.experiment].append((record, id, ask))
            except Refused as refusal:
                self.refused.append((record, refusal.with_traceback(None)))
        for record in rewards:
            try:
                name, signal = read_reward(record, now)
                self.rewards[name].append((record, signal))
            except Refused as refusal:
                self.refused.append((record, refusal.with_traceback(None)))

    def is_ahead_of(self, catalog: Catalog) -> bool:
        """Whether this names an experiment, epoch or arm that may have been applied just now."""
        entries = catalog.entries
        return (
            not self.contexts.keys() | self.rewards.keys() <= entries.keys()
            or any(it.lineage != catalog.lineage(it.experiment) for _, it in self.updates)
            or any(
                not entries[name].arms.issuperset(map(str, ask.arms))
                for name, contexts in self.contexts.items()
                for _, _, ask in contexts
                if ask.arms
            )
        )
