"""Which slot owns a context, a decision or a reward. What is another's goes to `relay`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from armstream.decide.catalog import Catalog
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.privacy import drop_unused
from armstream.engine.chunking import to_chunks
from armstream.engine.ingest.intake import Rewards
from armstream.engine.join.windows import Windows
from armstream.engine.outbox import Outbox
from armstream.formats.chunks import CHUNK_BYTES
from armstream.formats.records import Record
from armstream.formats.relay import Relayed
from armstream_schemas import limits
from armstream_schemas.topics import slots_of

_RECORD_OVERHEAD = 300
# A step cannot take less than one record of `relay`, and each event in it may have a large answer.
_MOST_IN_A_RECORD = 100


class Router:
    """Sorts one step's records into this slot's and the others'.

    An id's slot owns its decision and its rewards. A unit's slot owns its lock and its credit.
    """

    def __init__(self, catalog: Catalog, windows: Windows, out: Outbox) -> None:
        self._windows = windows
        self._catalog = catalog
        self._out = out
        self._contexts: defaultdict[int, list[Record]] = defaultdict(list)
        self._rewards: defaultdict[int, list[Record]] = defaultdict(list)

    def own_contexts(self, contexts: Contexts, relayed: int) -> Iterator[Contexts]:
        """Those that this slot decides for: by their ids, and then by their units.

        The first `relayed` of the contexts have come from another slot.
        """
        for part in self._by_id_or_unit(contexts, relayed):
            keys = [unit or "" for unit in part.units] if part.by_unit else part.ids
            own = self._keep(keys, part.records, self._contexts, "contexts")
            if len(own) < part.count:
                self._drop_unused(part)
            if own:
                yield part.pick(own)

    def own_decisions(self, decisions: Decisions) -> Decisions:
        """Those that this slot opens. The ones drawn for a unit may have another slot's id."""
        if not decisions.contexts.by_unit:
            return decisions
        rows = by_slot(slots_of(decisions.contexts.ids, self._out.slots))
        own = decisions.pick(rows.pop(self._out.slot, []))
        for slot, their_rows in rows.items():
            self._out.count("relayed", "contexts", by=len(their_rows))
            others = decisions.pick(their_rows)
            self._drop_unused(others.contexts)
            for run in runs(others.contexts.records):
                for chunk, part in to_chunks(others.pick(run), decisions.times[0]):
                    self._out.send(slot, Relayed(contexts=part.contexts.records, chunk=chunk))
        return own

    def own_rewards(self, rewards: Rewards) -> Rewards:
        """Those whose ids, or units, are this slot's."""
        keys = [reward.id for reward in rewards.events]
        return rewards.pick(self._keep(keys, rewards.records, self._rewards, "rewards"))

    def relay(self) -> None:
        """Write all the contexts and rewards that were another slot's."""
        for slot, records in self._contexts.items():
            for run in runs(records):
                self._out.send(slot, Relayed(contexts=records[run]))
        for slot, records in self._rewards.items():
            for run in runs(records):
                self._out.send(slot, Relayed(rewards=records[run]))

    def _drop_unused(self, contexts: Contexts) -> None:
        name, catalog = contexts.experiment, self._catalog
        drop_unused(contexts.records, (catalog.entries.get(name) or catalog.ended[name]).experiment)

    def _by_id_or_unit(self, contexts: Contexts, relayed: int) -> Iterator[Contexts]:
        """Under `lock`, a context goes by its id's slot first, so that a repeat moves no lock."""
        entry = self._catalog.entries.get(contexts.experiment)
        if not (entry and entry.lock_ms):
            yield contexts
            return
        pending = self._windows.by_id.get(entry.name, {})
        rows: defaultdict[bool, list[int]] = defaultdict(list)
        owners = slots_of(contexts.ids, self._out.slots)
        for row, (id, unit) in enumerate(zip(contexts.ids, contexts.units, strict=True)):
            is_new = id not in pending if owners[row] == self._out.slot else row < relayed
            rows[is_new and unit is not None and not contexts.decided[row]].append(row)
        for by_unit, part in sorted(rows.items()):
            yield replace(contexts.pick(part), by_unit=by_unit)

    def _keep(
        self, keys: list[str], records: list[Record], others: dict[int, list[Record]], topic: str
    ) -> Sequence[int]:
        """The rows that are this slot's. The rest are added to `others`."""
        owners = slots_of(keys, self._out.slots)
        if owners.count(self._out.slot) == len(owners):
            return range(len(owners))
        rows = by_slot(owners)
        own = rows.pop(self._out.slot, [])
        for slot, their_rows in rows.items():
            others[slot] += [records[row] for row in their_rows]
        self._out.count("relayed", topic, by=len(keys) - len(own))
        return own


def by_slot(owners: list[int]) -> dict[int, list[int]]:
    rows: defaultdict[int, list[int]] = defaultdict(list)
    for row, slot in enumerate(owners):
        rows[slot].append(row)
    return rows


def runs(records: list[Record]) -> Iterator[slice]:
    """Runs of records that fit one Kafka record. Oversized keys are cut on the way."""
    start = size = 0
    for index, record in enumerate(records):
        weight = _RECORD_OVERHEAD + len(record.value or b"")
        if record.key:
            record.key = record.key[: limits.KEY_BYTES]
            weight += len(record.key)
        if size + weight > CHUNK_BYTES or index - start == _MOST_IN_A_RECORD:
            yield slice(start, index)
            start, size = index, 0
        size += weight
    yield slice(start, len(records))
