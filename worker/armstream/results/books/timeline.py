"""A few earlier states of a ledger, evenly spaced in time, from which the curves are drawn."""

import struct
from heapq import nlargest
from operator import add
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct

MOST_POINTS = 32
ARMS_IN_A_POINT = 6
# A point needs this many decisions since the one before, and one in a hundred of all so far.
_LEAST_DECISIONS = 20

# A timeline travels in every snapshot, so a point is packed: 20 bytes, and 4 for each arm.
_HEAD = struct.Struct("<Iffff")
_ARM = struct.Struct("<HH")
_WHOLE = 2**16 - 1


class Point(NamedTuple):
    """Totals so far. `shares` are the busiest arms' parts of all pulls, by `short_code`."""

    time: int
    decisions: float
    outcomes: float
    reward_sum: float
    pseudo_regret: float
    shares: dict[int, float]


def short_code(arm: str) -> int:
    return crc32(arm.encode()) & _WHOLE


def busiest_shares(pulls: dict[str, int]) -> dict[int, float]:
    total = max(sum(pulls.values()), 1)
    busiest = nlargest(ARMS_IN_A_POINT, pulls, key=pulls.__getitem__)
    return {short_code(arm): pulls[arm] / total for arm in reversed(busiest)}


class Timeline(Struct, omit_defaults=True):
    """At most one point in each `step` of time. When there are too many, the step doubles."""

    rows: list[bytes] = []
    step: int = 1_000
    # The time of the latest decision, and the time and decisions from which a point is due.
    latest: int = 0
    due_at: int = 0
    due_after: int = 0

    def is_due(self, decisions: int) -> bool:
        return self.latest >= self.due_at and decisions >= self.due_after

    def add(self, point: Point) -> None:
        head = _HEAD.pack(point.time // 1_000, *point[1:-1])
        arms = (_ARM.pack(code, round(share * _WHOLE)) for code, share in point.shares.items())
        self.rows.append(b"".join([head, *arms]))
        while len(self.rows) > MOST_POINTS:
            self.step *= 2
            self._thin()
        start = _time_of(self.rows[0])
        self.due_at = point.time + self.step - (point.time - start) % self.step
        self.due_after = int(point.decisions + max(_LEAST_DECISIONS, point.decisions / 100))

    def shift(self, *totals: float) -> None:
        """Raise each point's totals, for a past that has no points of its own."""
        for place, row in enumerate(self.rows):
            time, *own = _HEAD.unpack_from(row)
            self.rows[place] = _HEAD.pack(time, *map(add, own, totals)) + row[_HEAD.size :]

    def points(self) -> list[Point]:
        return [_point_of(row) for row in self.rows]

    def _thin(self) -> None:
        start, firsts = _time_of(self.rows[0]), dict[int, bytes]()
        for row in self.rows:
            firsts.setdefault((_time_of(row) - start) // self.step, row)
        self.rows = list(firsts.values())


def _time_of(row: bytes) -> int:
    return int(_HEAD.unpack_from(row)[0]) * 1_000


def _point_of(row: bytes) -> Point:
    _, decisions, outcomes, reward_sum, regret = _HEAD.unpack_from(row)
    shares = {code: share / _WHOLE for code, share in _ARM.iter_unpack(row[_HEAD.size :])}
    return Point(_time_of(row), decisions, outcomes, reward_sum, regret, shares)
