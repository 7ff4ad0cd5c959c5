"""The decisions that a unit's shard has been told of, from their sighting to their release."""

import heapq
from collections.abc import Callable, Iterator

from armstream.engine.changelog import Changelog
from armstream.engine.units.candidates import Sighted, UnitIndex
from armstream.formats.chunks import Terms
from armstream.formats.units import Notice, Sightings


class UnitDecisions:
    def __init__(self, changelog: Changelog) -> None:
        self.by_experiment: dict[str, UnitIndex] = {}
        self._changelog = changelog
        self._sightings = changelog.table("sighted", Sightings)
        self._notices = changelog.table("notice", Notice)
        self._sighted: dict[str, Sighted] = {}
        self._terms: dict[Terms, Terms] = {}
        for key, sightings in self._sightings.rows.items():
            self._index(key, sightings)
        for key, notice in self._notices.rows.items():
            self._attach(key, notice)

    def add(self, sightings: Sightings) -> None:
        key = _key(sightings)
        self._sightings.put(key, sightings)
        self._index(key, sightings)

    def note(self, notice: Notice) -> None:
        if _key(notice) in self._sighted:
            key = self._changelog.new_key()
            self._notices.put(key, notice)
            self._attach(key, notice)

    def any_closed(self, read_until: Callable[[str], int]) -> bool:
        return any(it.closing[0][0] <= read_until(name) for name, it in self.by_experiment.items())

    def take_closed(self, read_until: Callable[[str], int]) -> Iterator[Sightings]:
        """Remove those that close by the time up to which their experiment's input was read."""
        for name, index in list(self.by_experiment.items()):
            until = read_until(name)
            while index.closing and index.closing[0][0] <= until:
                sighted = self._sighted.pop(heapq.heappop(index.closing)[1])
                index.remove(sighted)
                if not index.closing:
                    del self.by_experiment[name]
                for key in sighted.notices:
                    self._notices.delete(key)
                yield self._sightings.delete(sighted.key)

    def _index(self, key: str, sightings: Sightings) -> None:
        sightings.terms = self._terms.setdefault(sightings.terms, sightings.terms)
        sighted = self._sighted[key] = Sighted(key, sightings)
        if sightings.experiment not in self.by_experiment:
            self.by_experiment[sightings.experiment] = UnitIndex()
        self.by_experiment[sightings.experiment].add(sighted)

    def _attach(self, key: str, notice: Notice) -> None:
        sighted = self._sighted[_key(notice)]
        sighted.notices.append(key)
        sighted.events.setdefault(notice.row, []).append(notice.event)


def _key(it: Sightings | Notice) -> str:
    return f"{it.shard}/{it.chunk}"
