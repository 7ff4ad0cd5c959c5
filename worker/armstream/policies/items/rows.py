"""An item is a row of bytes: a head, a cell for each arm, and the names of its own arms."""

import logging
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2s
from itertools import chain, pairwise
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from armstream.policies.arrays import TINY, Floats, Indices
from armstream.policies.checks import HUGE

log = logging.getLogger(__name__)

# `ratio` is the variance of its rewards over that of clicks. The last three are its `Level`.
HEAD = np.dtype(
    [
        ("time", "<i8"),
        ("arms", "<u2"),
        ("ratio", "<f4"),
        ("base", "<f4"),
        ("unit", "<f4"),
        ("variance", "<f4"),
    ]
)
CELL = np.dtype([("arm", "<u4"), ("count", "<f8"), ("total", "<f8")])

_read_names = msgspec.msgpack.Decoder(list[str]).decode


def item_keys(items: Iterable[str]) -> list[int]:
    """Each has 18 digits, and so fits the 60 bits that Python keeps in a number of 32 bytes."""
    digests = b"".join([blake2s(item.encode()).digest() for item in items])
    keys: list[int] = (np.frombuffer(digests, "<u8")[::4] % (9 * 10**17) + 10**17).tolist()
    return keys


def arm_ids(names: Sequence[str]) -> Indices:
    return np.fromiter(map(zlib.crc32, map(str.encode, names)), np.intp, len(names))


def check_arm_ids(names: Sequence[str]) -> None:
    """Raises ValueError if a row could not tell two of these arms apart."""
    seen: dict[int, str] = {}
    for id, name in zip(arm_ids(names).tolist(), names, strict=True):
        if seen.setdefault(id, name) != name:
            raise ValueError(f"arms: {seen[id]!r} and {name!r} have one checksum; rename one")


def times_of(rows: Any, count: int) -> Indices:
    """When each row last learned."""
    return np.fromiter(rows, "S8", count).view("<i8")


@dataclass
class Rows:
    """Some items as columns. `owners` has the item of each cell, and never falls."""

    heads: NDArray[Any]
    cells: NDArray[Any]
    owners: Indices
    # For each item, its arms' names as MessagePack. Declared arms need none.
    tails: list[bytes]

    @classmethod
    def read(cls, rows: list[bytes]) -> Self:
        """An empty row is an item that has learned nothing, and so is a damaged one."""
        start = HEAD.itemsize
        heads = np.array(rows, f"S{start}").view(HEAD)
        ends = start + CELL.itemsize * heads["arms"].astype(np.intp)
        sizes = np.fromiter(map(len, rows), np.intp, len(rows))
        damaged = (sizes > 0) & (sizes < ends)
        if not damaged.any():
            tails = [b""] * len(rows)
            if (sizes > ends).any():
                cut = list(zip(rows, ends.tolist(), strict=True))
                bodies, tails = [it[start:end] for it, end in cut], [it[end:] for it, end in cut]
            else:
                bodies = [row[start:] for row in rows]
            cells = np.frombuffer(bytearray().join(bodies), CELL)
            owners = np.repeat(np.arange(len(rows)), heads["arms"])
            damaged = _impossible(heads, cells, owners)
            if not damaged.any():
                return cls(heads, cells, owners, tails)
        _warn_once()
        return cls.read([b"" if bad else row for row, bad in zip(rows, damaged, strict=True)])

    def write(self) -> list[bytes]:
        self.heads["arms"] = np.bincount(self.owners, minlength=len(self.heads))
        heads, cells, size = self.heads.tobytes(), self.cells.tobytes(), HEAD.itemsize
        return [
            heads[size * i : size * (i + 1)] + cells[start:end] + self.tails[i]
            for i, (start, end) in enumerate(self._spans(CELL.itemsize))
        ]

    def names(self) -> list[str]:
        """The arm of each cell, or "" where its name was not kept."""
        return list(chain.from_iterable(map(_names, self.tails, self.heads["arms"].tolist())))

    def find(self, owners: Indices, arms: Indices) -> tuple[Floats, Floats]:
        """The count and the total of each pair of item and arm; zero if there is no such cell."""
        if not len(self.cells):
            return np.zeros(len(arms)), np.zeros(len(arms))
        keys, wanted = self.owners << 32 | self.cells["arm"], owners << 32 | arms
        order = keys.argsort(stable=True)
        at = order.take(keys.searchsorted(wanted, sorter=order), mode="clip")
        found = keys[at] == wanted
        return self.cells["count"][at] * found, self.cells["total"][at] * found

    def fade(self, factors: Floats) -> None:
        """Multiply the weight of each item's outcomes by its factor."""
        self.cells["count"] *= factors[self.owners]
        self.cells["total"] *= factors[self.owners]

    def add(
        self, owners: Indices, arms: Indices, weights: Floats, rewards: Floats, names: list[str]
    ) -> None:
        """Add outcomes for the arms with these ids, and keep their `names` if any are given.

        An item's cells stay in the order in which their arms last had an outcome.
        """
        explained, as_clicks = self._variation()
        squares = explained + self.heads["ratio"] * as_clicks
        squares += np.bincount(owners, weights * rewards * rewards, len(squares))

        keys = np.concatenate([self.owners << 32 | self.cells["arm"], owners << 32 | arms])
        distinct, places = np.unique(keys, return_inverse=True)
        cells, latest = np.zeros(len(distinct), CELL), np.zeros(len(distinct), np.intp)
        cells["arm"] = distinct & 0xFFFFFFFF
        cells["count"] = np.bincount(places, np.concatenate([self.cells["count"], weights]))
        totals = np.concatenate([self.cells["total"], weights * rewards])
        cells["total"] = np.bincount(places, totals)
        np.maximum.at(latest, places, np.arange(len(keys)))
        order = (distinct >> 32 << 32 | latest).argsort(stable=True)
        names = names and self.names() + names
        self.cells, self.owners = cells.take(order), distinct[order] >> 32
        self._set_names(names and [names[i] for i in latest[order].tolist()])

        explained, as_clicks = self._variation()
        self.heads["ratio"] = ((squares - explained) / np.maximum(as_clicks, TINY)).clip(0, 1)

    def keep_latest(self, most: int) -> None:
        """Leave each item with no more than so many arms."""
        later = self.owners.searchsorted(self.owners, "right") - np.arange(len(self.owners))
        if (later > most).any():
            self.heads["arms"] = np.bincount(self.owners, minlength=len(self.heads))
            names = self.names() if any(self.tails) else []
            kept = np.flatnonzero(later <= most)
            self.cells, self.owners = self.cells[kept], self.owners[kept]
            self._set_names(names and [names[i] for i in kept.tolist()])

    def _set_names(self, names: list[str]) -> None:
        self.tails = [b""] * len(self.heads)
        if names:
            self.tails = [msgspec.msgpack.encode(names[start:end]) for start, end in self._spans(1)]

    def _spans(self, size: int) -> list[tuple[int, int]]:
        starts = self.owners.searchsorted(np.arange(len(self.heads) + 1))
        return list(pairwise((size * starts).tolist()))

    def _variation(self) -> tuple[Floats, Floats]:
        return variation(self.owners, self.cells["count"], self.cells["total"], len(self.heads))


def variation(owners: Indices, counts: Floats, totals: Floats, items: int) -> tuple[Floats, Floats]:
    """Of each item's sum of squares: what its arms' means explain, and what clicks would add."""
    explained = np.bincount(owners, totals * totals / np.maximum(counts, TINY), items)
    as_clicks = np.maximum(np.bincount(owners, totals, items) - explained, 0.0)
    return explained.astype(float), as_clicks


def _names(tail: bytes, count: int) -> list[str]:
    try:
        names = _read_names(tail) if tail else []
    except (msgspec.DecodeError, UnicodeDecodeError):
        names = []
    return names if len(names) == count else [""] * count


def _impossible(heads: NDArray[Any], cells: NDArray[Any], owners: Indices) -> NDArray[np.bool_]:
    """Which items hold a number out of range. NaN fails every comparison."""
    shares = np.array([heads[name] for name in ("ratio", "base", "unit", "variance")])
    sound = ((shares >= 0) & (shares <= 100)).all(axis=0) & (heads["time"] >= 0)
    counts, totals = cells["count"], cells["total"]
    sound[owners[~((totals >= 0) & (totals / 2 <= counts) & (counts <= HUGE))]] = False
    impossible: NDArray[np.bool_] = ~sound
    return impossible


@cache
def _warn_once() -> None:
    log.warning("the stored row of an item is damaged, so that item starts afresh")
