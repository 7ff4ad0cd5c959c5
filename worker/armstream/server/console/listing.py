"""The page of all experiments. Only the rows that are shown, or filtered on, are worked out."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from armstream.formats.snapshots import Snapshot
from armstream.results.overview import IDLE_MS, Overview, overview_of
from armstream_schemas import Experiment

PAGE_ROWS = 50
# A filter needs every row. Each request works out so many, and takes the others as last seen.
RENEWED_ROWS = 2_000
FILTERS: dict[str, tuple[str, Callable[[Overview], bool]]] = {
    "problems": ("Needs attention", lambda it: bool(it.problems)),
    "running": ("Running", lambda it: it.state == "running"),
    "paused": ("Paused", lambda it: it.state == "paused"),
    "concluded": ("Concluded", lambda it: it.state == "concluded"),
}


class Page(NamedTuple):
    rows: list[Overview]
    number: int
    pages: int
    matches: int
    total: int
    # How many the filter has not looked at yet.
    unchecked: int


class _Kept(NamedTuple):
    experiment: Experiment
    basis: object
    overview: Overview
    number: int


class Listing:
    """A row is kept until its experiment, its snapshot or its sources change."""

    def __init__(self, sources: Callable[[str], Iterable[str]]) -> None:
        self._sources = sources
        self._kept: dict[str, _Kept] = {}
        self._made = 0

    def page(
        self,
        experiments: Mapping[str, Experiment],
        snapshots: Mapping[str, Snapshot],
        query: Mapping[str, str],
        now: int,
    ) -> Page:
        """`query` may have a search `q`, a filter `show` and a `page`."""

        def row(name: str) -> Overview:
            return self._overview(name, experiments[name], snapshots.get(name), now)

        for name in self._kept.keys() - experiments.keys():
            del self._kept[name]
        wanted = query.get("q", "").strip().casefold()
        names = sorted(name for name in experiments if wanted in name.casefold())
        unchecked = 0
        if shown := FILTERS.get(query.get("show", "")):
            self._renew(names, row)
            checked = [name for name in names if name in self._kept]
            unchecked = len(names) - len(checked)
            names = [name for name in checked if shown[1](self._kept[name].overview)]
        pages, asked = max(math.ceil(len(names) / PAGE_ROWS), 1), query.get("page", "")[:9]
        number = min(max(int(asked), 1), pages) if asked.isdecimal() else 1
        rows = [row(name) for name in names[(number - 1) * PAGE_ROWS : number * PAGE_ROWS]]
        return Page(rows, number, pages, len(names), len(experiments), unchecked)

    def _renew(self, names: list[str], row: Callable[[str], Overview]) -> None:
        """Those never seen come first, and then those that were worked out longest ago."""
        last = self._made + RENEWED_ROWS
        for name in sorted(names, key=lambda it: self._kept[it].number if it in self._kept else 0):
            if self._made < last:
                row(name)

    def _overview(
        self, name: str, experiment: Experiment, snapshot: Snapshot | None, now: int
    ) -> Overview:
        sources = tuple(self._sources(name))
        # It turns idle some time after its last decision, which may be before its last snapshot.
        minute = snapshot and now - snapshot.time <= IDLE_MS and now // 60_000
        version = snapshot and (snapshot.lineage, snapshot.version, minute)
        kept = self._kept.get(name)
        if not (kept and kept.experiment is experiment and kept.basis == (version, sources)):
            overview = overview_of(name, experiment, snapshot, now, sources)
            self._made += 1
            kept = self._kept[name] = _Kept(experiment, (version, sources), overview, self._made)
        return kept.overview
