"""A shard: it decides for the ids that hash to it, joins their rewards and passes on the rest."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.decide import Decider
from armstream.decide.store import Models
from armstream.engine.changelog import Changelog
from armstream.engine.ingest.intake import Context, Intake, Reward
from armstream.engine.join.rewards import Join
from armstream.engine.join.waiting import Waiter, Waiting
from armstream.engine.join.watermark import Watermark
from armstream.engine.join.windows import Windows
from armstream.engine.locks import Locks
from armstream.engine.outbox import Outbox, encode_json
from armstream.formats.chunks import Chunk, Drawn, Row
from armstream.formats.records import Refused
from armstream.formats.snapshots import Snapshots
from armstream.formats.updates import TEACHING, Opened
from armstream.stats.offers import count_offers
from armstream_schemas import Decision, limits, slot_of
from armstream_schemas.errors import did_you_mean

# A suggestion compares a name with every experiment's, so a flood of names gets few.
_SUGGESTIONS_IN_A_STEP = 3


@dataclass
class Shared:
    """What the slots of one worker have in common."""

    slots: int
    max_pending: int
    max_waiting: int
    catalog: Catalog
    snapshots: Snapshots
    rng: np.random.Generator

    @cached_property
    def models(self) -> Models:
        return Models(self.catalog, self.snapshots)


class Shard:
    def __init__(self, slot: int, shared: Shared, changelog: Changelog) -> None:
        self.windows = Windows(changelog)
        self.waiting = Waiting(changelog)
        self._locks = Locks(changelog, shared.catalog)
        self._join = Join(self.windows, self.waiting, shared.max_waiting)
        self._slot = slot
        self._shared = shared
        self._suggestions = 0

    @property
    def room(self) -> int:
        """How many more contexts fit under the cap. A lock counts as a pending decision does."""
        return self._shared.max_pending - self.windows.load - len(self._locks)

    def has_work(self, now: int, watermark: Watermark) -> bool:
        return self._join.has_work(watermark) or self._locks.has_work(now)

    def step(self, intake: Intake, now: int, watermark: Watermark, out: Outbox) -> None:
        self._suggestions = _SUGGESTIONS_IN_A_STEP
        self._locks.release(now)
        for record, refusal in intake.refused:
            out.refuse(record, refusal)
        for drawn in intake.drawn:
            self._open_drawn(drawn, now, out)
        for name, contexts in intake.contexts.items():
            if entry := self._shared.catalog.entries.get(name):
                self._decide(entry, contexts, now, out)
            else:
                refusal = self._unknown(name)
                for record, _, _ in contexts:
                    out.refuse(record, refusal)
        for name, rewards in intake.rewards.items():
            self._add_rewards(name, rewards, now, out)
        self._join.finish_step(watermark, out)

    def _decide(self, entry: Entry, contexts: list[Context], now: int, out: Outbox) -> None:
        decider = Decider(entry, self._shared.models, now)
        pending = self.windows.by_id.get(entry.name, {})
        slots, locking, room = self._shared.slots, entry.lock_ms, self._headroom
        choosy = decider.is_choosy
        new: dict[str, Context] = {}
        to_lock: list[Context] = []
        repeats: list[str] = []
        for context in contexts:
            record, id, ask = context
            unit = ask.unit if locking else None
            owner = slot_of(id.encode() if unit is None else str(unit).encode(), slots)
            if owner != self._slot:
                out.relay.contexts[owner].append(record)
                out.count("relayed", "contexts")
            elif id in pending or id in new:
                repeats.append(id)
            elif room <= 0:
                out.refuse(record, self._overloaded())
            elif (choosy or ask.arms is not None) and (refusal := decider.refusal(record, ask)):
                out.refuse(record, refusal)
            elif unit is None:
                new[id] = context
                room -= 1
            else:
                to_lock.append(context)
                room -= 1
        if new:
            drawn = decider.draw(list(new.values()), self._locks, self._shared.rng, out)
            self._open(drawn, now, out)
        if to_lock:
            self._pass_on(decider.draw(to_lock, self._locks, self._shared.rng, out), now, out)
        self._repeat(entry.name, repeats, out)

    def _pass_on(self, drawn: Drawn, now: int, out: Outbox) -> None:
        """Hand decisions that were drawn on their units' shard to their ids' shards."""
        by_owner: defaultdict[int, list[int]] = defaultdict(list)
        for index, id in enumerate(drawn.ids):
            by_owner[slot_of(id.encode(), self._shared.slots)].append(index)
        for owner, indexes in by_owner.items():
            if owner == self._slot:
                self._open_drawn(drawn.pick(indexes), now, out)
            else:
                out.relay.drawn.append((owner, drawn.pick(indexes)))
                out.count("relayed", "contexts", by=len(indexes))

    def _open_drawn(self, drawn: Drawn, now: int, out: Outbox) -> None:
        """Open decisions whose ids could not be checked before the draw."""
        pending, room = self.windows.by_id.get(drawn.experiment, {}), self._headroom
        new: dict[str, int] = {}
        repeats: list[str] = []
        for index, id in enumerate(drawn.ids):
            if id in pending or id in new:
                repeats.append(id)
            elif len(new) >= room:
                out.refuse(drawn.records[index], self._overloaded())
            else:
                new[id] = index
        self._open(drawn.pick(list(new.values())), now, out)
        self._repeat(drawn.experiment, repeats, out)

    def _open(self, drawn: Drawn, now: int, out: Outbox) -> None:
        name = drawn.experiment
        for chunk, part in drawn.chunks(now):
            self.windows.open(chunk)
            _write_decisions(chunk, part.ids, part.rows, out)
            update = out.update(name, drawn.terms.lineage)
            update.opened = _count_pulls(part.rows, now)
            self._shared.models.add_pulls(update)
        out.count("decisions", name, by=len(drawn.ids))
        out.context_times += [record.timestamp for record in drawn.records]
        self._join.add_waiting(name, drawn.ids, out)

    def _repeat(self, name: str, ids: list[str], out: Outbox) -> None:
        windows = [self.windows.by_id[name][id] for id in ids]
        for id, window in zip(ids, windows, strict=True):
            _write_decisions(window.chunk, [id], [window.find(id)[1]], out, repeat=True)
        for window in windows:
            window.unpacked = None
        out.count("duplicates", "contexts", by=len(ids))

    def _add_rewards(self, name: str, rewards: list[Reward], now: int, out: Outbox) -> None:
        pending, add = self.windows.by_id.get(name, {}), self._join.add
        unknown = None if name in self._shared.catalog.entries else self._unknown(name)
        for record, signal in rewards:
            if (window := pending.get(signal.id)) is not None:
                add(window, record, signal, out)
            elif (owner := slot_of(signal.id.encode(), self._shared.slots)) != self._slot:
                out.relay.rewards[owner].append(record)
                out.count("relayed", "rewards")
            elif unknown:
                out.refuse(record, unknown)
            else:
                self._join.wait(Waiter(name, now, record, signal), out)

    @property
    def _headroom(self) -> int:
        """Relayed contexts cannot be paused, as rewards share their topic: they get more room."""
        return self.room + self._shared.max_pending

    def _overloaded(self) -> Refused:
        cap = self._shared.max_pending
        return Refused("overloaded", f"slot {self._slot} holds twice max_pending ({cap:,})")

    def _unknown(self, name: str) -> Refused:
        catalog, name = self._shared.catalog, name[: limits.NAME_CHARS]
        if fault := catalog.faulty.get(name):
            return Refused("unknown_experiment", f"experiment {name!r} is not valid: {fault}")
        self._suggestions -= 1
        hint = did_you_mean(name, catalog.entries) if self._suggestions >= 0 else ""
        return Refused("unknown_experiment", f"no experiment {name!r}{hint}")


def _count_pulls(rows: list[Row], now: int) -> Opened:
    teaching = [row.arm for row in rows if row.reason in TEACHING]
    counts = Counter(teaching)
    pulls = counts if len(teaching) == len(rows) else Counter([row.arm for row in rows])
    return Opened(now, pulls, counts, count_offers([row.arms for row in rows]))


def _write_decisions(
    chunk: Chunk, ids: list[str], rows: list[Row], out: Outbox, repeat: bool = False
) -> None:
    # One event is filled in again and again, which is quicker than building each.
    it, append = Decision(**chunk.heading, repeat=repeat), out.decisions.append
    for id, row in zip(ids, rows, strict=True):
        it.id, it.reason, it.model = id, row.reason, row.model
        if row.action:
            it.action, it.density = row.action, row.probability
        else:
            it.arm, it.probability = row.arm, row.probability
        it.locked_until, it.meta = row.locked_until, row.meta
        append((id.encode(), encode_json(it)))
