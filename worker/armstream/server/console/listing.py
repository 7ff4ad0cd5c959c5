"""The page of all experiments. A request works out its own rows, and a fixed number of others."""

import math
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, filterfalse, islice
from typing import NamedTuple

from armstream.formats.snapshots import Snapshot
from armstream.results.overview import IDLE_MS, Overview, name_order, overview_of
from armstream.results.problems import PROBLEMS_STAND_MS
from armstream_schemas import Experiment

PAGE_ROWS = 50
# The counts and the order need every row. A request looks at so many in turn, and takes the others
# as they were last seen.
RENEWED_ROWS = 500
# A busy experiment has five snapshots a second. A row that is only counted may be this old.
_COUNTED_FOR_MS = 10_000
FILTERS: dict[str, tuple[str, Callable[[Overview], bool]]] = {
    "problems": ("Needs attention", lambda row: bool(row.problems)),
    "running": ("Running", lambda row: row.state == "running"),
    "paused": ("Paused", lambda row: row.state == "paused"),
    "concluded": ("Concluded", lambda row: row.state == "concluded"),
}
# Unicode does not take the strokes of these letters for accents.
_STROKED = str.maketrans("øłđħı", "oldhi")


class Page(NamedTuple):
    rows: list[Overview]
    number: int
    pages: int
    matches: int
    total: int
    # How many each filter has of those that the search found. The key "" is for all of them.
    counts: dict[str, int]
    # How many have not been looked at yet, and so are missing from the counts.
    unchecked: int


class _Kept(NamedTuple):
    experiment: Experiment
    basis: object
    overview: Overview
    made_at: int


class Listing:
    """A row is kept until its experiment, its snapshot or its sources change."""

    def __init__(self, sources: Callable[[str], Iterable[str]]) -> None:
        self._sources = sources
        self._kept: dict[str, _Kept] = {}
        self._members: dict[str, set[str]] = {key: set() for key in FILTERS}
        # Each name, in order, with what a search compares.
        self._names: dict[str, str] = {}
        self._turns = deque[str]()

    def page(
        self,
        experiments: Mapping[str, Experiment],
        snapshots: Mapping[str, Snapshot],
        query: Mapping[str, str],
        now: int,
        workers_are_down: bool = False,
    ) -> Page:
        """`query` may have a search `q`, a filter `show` and a `page`. Trouble comes first."""

        def row(name: str, is_shown: bool = True) -> Overview:
            return self._overview(name, experiments[name], snapshots.get(name), now, is_shown)

        if self._names.keys() != experiments.keys():
            self._follow(experiments)
        for name in islice(self._turns, RENEWED_ROWS):
            row(name, is_shown=False)
        self._turns.rotate(-RENEWED_ROWS)
        found = self._search(query.get("q", "").strip())
        members = {key: found.keys() & names for key, names in self._members.items()}
        if workers_are_down:
            members["running"] = set()
        counts = {"": len(found)} | {key: len(names) for key, names in members.items()}
        show = query.get("show", "") if query.get("show") in members else ""
        pages, asked = max(math.ceil(counts[show] / PAGE_ROWS), 1), query.get("page", "")[:9]
        number = min(max(int(asked), 1), pages) if asked.isdecimal() else 1
        in_trouble = members["problems"].__contains__
        names: Iterable[str] = chain(filter(in_trouble, found), filterfalse(in_trouble, found))
        if show:
            names = filter(members[show].__contains__, names)
        rows = list(map(row, islice(names, (number - 1) * PAGE_ROWS, number * PAGE_ROWS)))
        if workers_are_down:
            rows = [overview.without_workers() for overview in rows]
        unchecked = len(experiments) - len(self._kept)
        return Page(rows, number, pages, counts[show], len(experiments), counts, unchecked)

    def _follow(self, experiments: Mapping[str, Experiment]) -> None:
        """Take in new and deleted experiments. The new ones have their turn first."""
        known = self._names
        self._names = {
            name: known.get(name) or _searchable(name)
            for name in sorted(experiments, key=name_order)
        }
        new = (name for name in self._names if name not in known)
        self._turns = deque(chain(new, filter(experiments.__contains__, self._turns)))
        for name in self._kept.keys() - experiments.keys():
            del self._kept[name]
            for names in self._members.values():
                names.discard(name)

    def _search(self, text: str) -> Mapping[str, str]:
        if wanted := _searchable(text):
            return {name: plain for name, plain in self._names.items() if wanted in plain}
        # Nothing is left of a search for punctuation or an emoji, so that must match as it is.
        return {name: "" for name in self._names if text in name} if text else self._names

    def _overview(
        self, name: str, experiment: Experiment, snapshot: Snapshot | None, now: int, is_shown: bool
    ) -> Overview:
        # Time alone soon makes an experiment idle, and later ends its warnings.
        step = 60_000 if snapshot and now - snapshot.time <= IDLE_MS else PROBLEMS_STAND_MS
        sources = tuple(self._sources(name))
        basis = sources, snapshot and (snapshot.lineage, snapshot.version, now // step)
        if (kept := self._kept.get(name)) and kept.experiment is experiment:
            if is_shown and kept.basis == basis and kept.overview.verdict:
                return kept.overview
            if not is_shown and (kept.basis == basis or now - kept.made_at < _COUNTED_FOR_MS):
                return kept.overview
        overview = overview_of(name, experiment, snapshot, now, sources, with_results=is_shown)
        self._kept[name] = _Kept(experiment, basis, overview, now)
        for key, (_, passes) in FILTERS.items():
            (self._members[key].add if passes(overview) else self._members[key].discard)(name)
        return overview


def _searchable(text: str) -> str:
    """Only the letters and digits, without case or accents.

    >>> _searchable("Café-Menü_2"), _searchable("cafe menu 2")
    ('cafemenu2', 'cafemenu2')
    """
    apart = unicodedata.normalize("NFKD", text).casefold().translate(_STROKED)
    return "".join(filter(str.isalnum, apart))
