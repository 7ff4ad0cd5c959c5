"""The decisions of this process whose windows are open, so that it knows a repeated id."""

from collections import OrderedDict, defaultdict

import msgspec

from armstream.decide.catalog import Entry
from armstream_schemas import Decision

_MOST_IDS = 100_000
_MOST_BYTES = 64 * 2**20
# Choosing an experiment to forget ids of takes a look at each, so a few ids go at once.
_FORGOTTEN_AT_ONCE = 20

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[Decision, list[str]]).decode


class OpenIds:
    """Packed decisions by experiment and id, oldest first. It is not thread-safe."""

    def __init__(self) -> None:
        self.count = 0
        self.size = 0
        # Each has the time when its window closes, under the terms that it was decided on.
        self._ids: defaultdict[str, OrderedDict[str, tuple[int, bytes]]] = defaultdict(OrderedDict)

    def first(self, name: str, id: str, now: int) -> tuple[Decision, list[str]] | None:
        """The first decision for an open id, and the `top_of_offer` that was added with it."""
        kept = self._ids[name].get(id)
        return _unpack(kept[1]) if kept and now < kept[0] else None

    def add(self, entry: Entry, decision: Decision, top_of_offer: list[str]) -> None:
        """Keep a decision that has no `meta`. Past the caps, the busiest experiment's oldest go."""
        ids, terms = self._ids[entry.name], entry.terms
        if decision.id in ids:
            self.forget(entry.name, decision.id)
        packed = _pack((decision, top_of_offer))
        ids[decision.id] = decision.time + terms.window_ms + terms.grace_ms, packed
        self.count += 1
        self.size += len(packed)
        while self.count > _MOST_IDS + _FORGOTTEN_AT_ONCE or self.size > _MOST_BYTES:
            busiest = max(self._ids.values(), key=len)
            for _ in range(min(_FORGOTTEN_AT_ONCE, len(busiest))):
                self._forget_oldest(busiest)

    def forget(self, name: str, id: str) -> None:
        if kept := self._ids[name].pop(id, None):
            self.count -= 1
            self.size -= len(kept[1])

    def forget_closed(self, now: int) -> None:
        for name, ids in list(self._ids.items()):
            while ids and next(iter(ids.values()))[0] <= now:
                self._forget_oldest(ids)
            if not ids:
                del self._ids[name]

    def _forget_oldest(self, ids: OrderedDict[str, tuple[int, bytes]]) -> None:
        _, (_, packed) = ids.popitem(last=False)
        self.count -= 1
        self.size -= len(packed)
