"""The open decisions of one experiment's units, and which of them a reward goes to."""

import heapq
import struct
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct

from armstream.engine.join.settling import settle
from armstream.formats.chunks import CHUNK_MS, Terms
from armstream.formats.state import StoredReward
from armstream.formats.units import Sightings

# A robot may have very many decisions that nobody saw. A reward passes over this many at most.
MOST_PASSED_OVER = 1_000

_place = struct.Struct("<HH")
_time = attrgetter("sightings.time")


class Sighted(Struct, gc=False, eq=False):
    """Sightings in memory, with the events of each row and the keys that those are stored under."""

    key: str
    sightings: Sightings
    events: dict[int, list[StoredReward]] = {}
    notices: list[str] = []

    def covering(self, unit: str, time: int, latest_first: bool) -> Iterator[tuple[int, int]]:
        """The time and row of the unit's decisions that were made by `time`, and are open then."""
        it = self.sightings
        if it.time - it.spread > time or it.time + it.terms.window_ms <= time:
            return
        first = bisect_left(it.units, unit)
        places = range(first, bisect_right(it.units, unit, first))
        for at in reversed(places) if latest_first else places:
            row, earlier = _place.unpack_from(it.places, at * _place.size)
            if 0 <= time - (made := it.time - earlier) < it.terms.window_ms:
                yield made, row

    def is_shown(self, row: int, time: int) -> bool:
        """As far as the events up to `time`, and the grace after it, say."""
        terms = self.sightings.terms
        if row not in self.events:
            return not terms.needs_shown
        events = [it for it in self.events[row] if it.time <= time + terms.grace_ms]
        # That one position of a ranking was not shown says nothing of the others.
        events = [it for it in events if not (terms.positions > 1 and it.arm and it.shown is False)]
        return settle(events, time, terms)[1] != "not_shown"


class UnitIndex:
    """A unit with one decision, as most have, costs a dictionary entry and no list."""

    def __init__(self) -> None:
        self.closing: list[tuple[int, str]] = []
        self._of_unit: dict[str, Sighted | list[Sighted]] = {}
        # The terms of its open decisions, and how many sightings have each.
        self.terms: Counter[Terms] = Counter()

    def add(self, sighted: Sighted) -> None:
        sightings, of_unit = sighted.sightings, self._of_unit
        heapq.heappush(self.closing, (sightings.closes, sighted.key))
        self.terms[sightings.terms] += 1
        for unit in set(sightings.units):
            known = of_unit.setdefault(unit, sighted)
            if known is not sighted:
                if not isinstance(known, list):
                    known = of_unit[unit] = [known]
                insort(known, sighted, key=_time)

    def remove(self, sighted: Sighted) -> None:
        self.terms -= Counter([sighted.sightings.terms])
        for unit in set(sighted.sightings.units):
            known = self._of_unit[unit]
            if isinstance(known, list) and len(known) > 1:
                del known[known.index(sighted, bisect_left(known, _time(sighted), key=_time))]
            else:
                del self._of_unit[unit]

    def find(self, unit: str, time: int, latest: bool) -> tuple[Sighted, int] | None:
        """The unit's latest, or earliest, shown decision whose window covers `time`."""
        best: tuple[tuple[int, int, int], Sighted, int] | None = None
        sign, passed = 1 if latest else -1, 0
        for sighted in self._around(unit, time, latest):
            it = sighted.sightings
            # Chunks overlap in time, but by less than this.
            if best and best[0][0] - sign * it.time >= CHUNK_MS:
                break
            for made, row in sighted.covering(unit, time, latest):
                if sighted.is_shown(row, time):
                    # Ties go by where the decisions are, and so not by when they were sighted.
                    rank = sign * made, it.shard, sign * int(it.chunk)
                    if best is None or rank > best[0]:
                        best = rank, sighted, row
                    break
                passed += 1
            if passed >= MOST_PASSED_OVER:
                break
        return best and best[1:]

    def _around(self, unit: str, time: int, latest_first: bool) -> Iterator[Sighted]:
        known = self._of_unit.get(unit)
        if not isinstance(known, list):
            return iter([known] if known else [])
        longest = max(it.window_ms for it in self.terms)
        first = bisect_right(known, time - longest, key=_time)
        places = range(first, bisect_right(known, time + CHUNK_MS, first, key=_time))
        return map(known.__getitem__, reversed(places) if latest_first else places)
