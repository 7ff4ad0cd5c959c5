"""The open decisions that a unit's shard has been told of, and which of them a reward goes to."""

import heapq
import struct
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterator
from operator import attrgetter

from msgspec import Struct

from armstream.engine.changelog import Changelog
from armstream.engine.join.settling import settle
from armstream.formats.chunks import CHUNK_MS, Terms
from armstream.formats.state import StoredReward
from armstream.formats.units import Candidates, Notice

# A robot may have very many decisions that nobody saw. A reward passes over this many at most.
MOST_PASSED_OVER = 1_000

_place = struct.Struct("<HH")
_time = attrgetter("candidates.time")
# A decision competes for a reward only with those of the same epoch and `by_unit`.
_Rule = tuple[int, str | None]
_rule = attrgetter("epoch", "by_unit")


class CandidateGroup(Struct, gc=False, eq=False):
    """One chunk's candidates in memory, with each row's events and the keys of their notices."""

    key: str
    candidates: Candidates
    events: dict[int, list[StoredReward]] = {}
    notices: list[str] = []

    def covering(self, reward: StoredReward, latest_first: bool) -> Iterator[tuple[int, int, int]]:
        """The time, row and index of the unit's decisions whose windows cover the reward's time."""
        candidates, unit = self.candidates, reward.id
        after, until = reward.time - candidates.terms.window_ms, reward.time + reward.margin
        if candidates.time - candidates.spread > until or candidates.time <= after:
            return
        first = bisect_left(candidates.units, unit)
        indexes = range(first, bisect_right(candidates.units, unit, first))
        for index in reversed(indexes) if latest_first else indexes:
            row, earlier = _place.unpack_from(candidates.places, index * _place.size)
            if after < (made := candidates.time - earlier) <= until:
                yield made, row, index

    def is_shown(self, row: int, reward: StoredReward) -> bool:
        """Whether it was, as far as the events up to the reward and its grace say."""
        terms = self.candidates.terms
        if row not in self.events:
            return not terms.needs_shown
        until = reward.time + reward.margin + terms.grace_ms
        events = [event for event in self.events[row] if event.time <= until]
        if terms.positions > 1 and reward.arm:
            events = [event for event in events if event.arm in (None, reward.arm)]
        return settle(events, reward.time, terms)[1] != "not_shown"


class UnitIndex:
    """One experiment's candidates by unit. Most units have one, which then costs no list."""

    def __init__(self) -> None:
        self.closing: list[tuple[int, str]] = []
        self._of_unit: dict[str, CandidateGroup | list[CandidateGroup]] = {}
        # The terms of its open decisions, and how many groups have each.
        self.terms: Counter[Terms] = Counter()

    def add(self, group: CandidateGroup) -> None:
        candidates, of_unit = group.candidates, self._of_unit
        heapq.heappush(self.closing, (candidates.closes, group.key))
        self.terms[candidates.terms] += 1
        for unit in set(candidates.units):
            known = of_unit.setdefault(unit, group)
            if known is not group:
                if not isinstance(known, list):
                    known = of_unit[unit] = [known]
                insort(known, group, key=_time)

    def remove(self, group: CandidateGroup) -> None:
        self.terms -= Counter([group.candidates.terms])
        for unit in set(group.candidates.units):
            known = self._of_unit[unit]
            if isinstance(known, list) and len(known) > 1:
                del known[known.index(group, bisect_left(known, _time(group), key=_time))]
            else:
                del self._of_unit[unit]

    def find(self, reward: StoredReward) -> tuple[CandidateGroup, int] | None:
        """The decision that a reward by unit goes to, as its group and its row.

        The unit's latest decision says which rule holds. If it was made under `first`, the reward
        goes to the earliest that was made under that rule in the same epoch.
        """
        rules = set(map(_rule, self.terms))
        if len(rules) == 1:
            rule = rules.pop()
        elif latest := self._search(reward, None):
            rule = _rule(latest[0].candidates.terms)
        else:
            return None
        return self._search(reward, rule)

    def _search(
        self, reward: StoredReward, rule: _Rule | None
    ) -> tuple[CandidateGroup, int] | None:
        """Among the decisions that could have led to the reward. With no rule, the latest."""
        best: tuple[tuple[int, int, int], CandidateGroup, int] | None = None
        latest = rule is None or rule[1] == "last"
        sign, passed = 1 if latest else -1, 0
        for group in self._around(reward, latest):
            candidates = group.candidates
            # Chunks overlap in time, but by less than this.
            if best and best[0][0] - sign * candidates.time >= CHUNK_MS:
                break
            if rule and _rule(candidates.terms) != rule:
                continue
            for made, row, index in group.covering(reward, latest):
                if candidates.may_rank(index, reward.arm) and group.is_shown(row, reward):
                    # Ties go by where the decisions are, and so not by when we heard of them.
                    rank = sign * made, candidates.shard, sign * int(candidates.chunk)
                    if best is None or rank > best[0]:
                        best = rank, group, row
                    break
                passed += 1
            if passed >= MOST_PASSED_OVER:
                break
        return best and best[1:]

    def _around(self, reward: StoredReward, latest_first: bool) -> Iterator[CandidateGroup]:
        known = self._of_unit.get(reward.id)
        if not isinstance(known, list):
            return iter([known] if known else [])
        longest = max(terms.window_ms for terms in self.terms)
        first = bisect_right(known, reward.time - longest, key=_time)
        end = bisect_right(known, reward.time + reward.margin + CHUNK_MS, first, key=_time)
        indexes = range(first, end)
        return map(known.__getitem__, reversed(indexes) if latest_first else indexes)


class CandidateStore:
    """All of a shard's candidates and their notices, as `state` keeps them until their release."""

    def __init__(self, changelog: Changelog) -> None:
        self.by_experiment: dict[str, UnitIndex] = {}
        self._changelog = changelog
        self._table = changelog.table("sighted", Candidates)
        self._notices = changelog.table("notice", Notice)
        self._groups: dict[str, CandidateGroup] = {}
        self._terms: dict[Terms, Terms] = {}
        for key, candidates in self._table.rows.items():
            self._index(key, candidates)
        for key, notice in self._notices.rows.items():
            self._attach(key, notice)

    def add(self, candidates: Candidates) -> None:
        key = _key(candidates)
        self._table.put(key, candidates)
        self._index(key, candidates)

    def note(self, notice: Notice) -> None:
        if _key(notice) in self._groups:
            key = self._changelog.new_key()
            self._notices.put(key, notice)
            self._attach(key, notice)

    def any_closed(self, read_until: Callable[[str], int]) -> bool:
        return any(
            index.closing[0][0] <= read_until(name) for name, index in self.by_experiment.items()
        )

    def take_closed(self, read_until: Callable[[str], int]) -> Iterator[Candidates]:
        """Remove those that close by the time up to which their experiment's input was read."""
        for name, index in list(self.by_experiment.items()):
            until = read_until(name)
            while index.closing and index.closing[0][0] <= until:
                group = self._groups.pop(heapq.heappop(index.closing)[1])
                index.remove(group)
                if not index.closing:
                    del self.by_experiment[name]
                for key in group.notices:
                    self._notices.delete(key)
                yield self._table.delete(group.key)

    def _index(self, key: str, candidates: Candidates) -> None:
        candidates.terms = self._terms.setdefault(candidates.terms, candidates.terms)
        group = self._groups[key] = CandidateGroup(key, candidates)
        if candidates.experiment not in self.by_experiment:
            self.by_experiment[candidates.experiment] = UnitIndex()
        self.by_experiment[candidates.experiment].add(group)

    def _attach(self, key: str, notice: Notice) -> None:
        group = self._groups[_key(notice)]
        group.notices.append(key)
        group.events.setdefault(notice.row, []).append(notice.event)


def _key(message: Candidates | Notice) -> str:
    return f"{message.shard}/{message.chunk}"
