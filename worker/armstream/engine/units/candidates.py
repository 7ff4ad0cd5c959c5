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
# A decision competes for a reward only with those of the same epoch and `by_unit`.
_Rule = tuple[int, str | None]
_rule = attrgetter("epoch", "by_unit")


class Sighted(Struct, gc=False, eq=False):
    """Sightings in memory, with the events of each row and the keys that those are stored under."""

    key: str
    sightings: Sightings
    events: dict[int, list[StoredReward]] = {}
    notices: list[str] = []

    def covering(self, reward: StoredReward, latest_first: bool) -> Iterator[tuple[int, int, int]]:
        """The time, row and index of the unit's decisions whose windows cover the reward's time."""
        sightings, unit = self.sightings, reward.id
        after, until = reward.time - sightings.terms.window_ms, reward.time + reward.margin
        if sightings.time - sightings.spread > until or sightings.time <= after:
            return
        first = bisect_left(sightings.units, unit)
        indexes = range(first, bisect_right(sightings.units, unit, first))
        for index in reversed(indexes) if latest_first else indexes:
            row, earlier = _place.unpack_from(sightings.places, index * _place.size)
            if after < (made := sightings.time - earlier) <= until:
                yield made, row, index

    def is_shown(self, row: int, reward: StoredReward) -> bool:
        """Whether it was, as far as the events up to the reward and its grace say."""
        terms = self.sightings.terms
        if row not in self.events:
            return not terms.needs_shown
        until = reward.time + reward.margin + terms.grace_ms
        events = [event for event in self.events[row] if event.time <= until]
        if terms.positions > 1 and reward.arm:
            events = [event for event in events if event.arm in (None, reward.arm)]
        return settle(events, reward.time, terms)[1] != "not_shown"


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

    def find(self, reward: StoredReward) -> tuple[Sighted, int] | None:
        """The decision that a reward by unit goes to, as its sightings and its row.

        The unit's latest decision says which rule holds. If it was made under `first`, the reward
        goes to the earliest that was made under that rule in the same epoch.
        """
        rules = set(map(_rule, self.terms))
        if len(rules) == 1:
            rule = rules.pop()
        elif latest := self._search(reward, None):
            rule = _rule(latest[0].sightings.terms)
        else:
            return None
        return self._search(reward, rule)

    def _search(self, reward: StoredReward, rule: _Rule | None) -> tuple[Sighted, int] | None:
        """Among the decisions that could have led to the reward. With no rule, the latest."""
        best: tuple[tuple[int, int, int], Sighted, int] | None = None
        latest = rule is None or rule[1] == "last"
        sign, passed = 1 if latest else -1, 0
        for sighted in self._around(reward, latest):
            sightings = sighted.sightings
            # Chunks overlap in time, but by less than this.
            if best and best[0][0] - sign * sightings.time >= CHUNK_MS:
                break
            if rule and _rule(sightings.terms) != rule:
                continue
            for made, row, index in sighted.covering(reward, latest):
                if sightings.may_rank(index, reward.arm) and sighted.is_shown(row, reward):
                    # Ties go by where the decisions are, and so not by when they were sighted.
                    rank = sign * made, sightings.shard, sign * int(sightings.chunk)
                    if best is None or rank > best[0]:
                        best = rank, sighted, row
                    break
                passed += 1
            if passed >= MOST_PASSED_OVER:
                break
        return best and best[1:]

    def _around(self, reward: StoredReward, latest_first: bool) -> Iterator[Sighted]:
        known = self._of_unit.get(reward.id)
        if not isinstance(known, list):
            return iter([known] if known else [])
        longest = max(terms.window_ms for terms in self.terms)
        first = bisect_right(known, reward.time - longest, key=_time)
        end = bisect_right(known, reward.time + reward.margin + CHUNK_MS, first, key=_time)
        indexes = range(first, end)
        return map(known.__getitem__, reversed(indexes) if latest_first else indexes)
