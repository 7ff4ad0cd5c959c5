"""Turn a log into History parts, leaving out what the experiment has been taught already.

A ledger cannot keep every row that it was taught. It keeps stretches: where a run of rows starts
and ends in time, how many there are, and the sum of their hashes. That recognises the same rows
in any format, and inside a log that has grown.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import msgspec
import numpy as np

from armstream.formats.experiments import lineage_of
from armstream.formats.history import History, Stretch
from armstream.model import Model
from armstream.offline.logs.log import Log
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.offline.logs.shown import encode_shown
from armstream.offline.logs.teachable import known_arms
from armstream.results.books.ledger import scale
from armstream_schemas import Experiment

MOST_STRETCHES = 200
PART_BYTES = 400_000
# Small parts keep the learner's other experiments from waiting.
PART_ROWS = 2_000
TAUGHT = "taught before"
OVERLAPPING = "overlapping a log taught before"
_OPENING_ROWS = 50


@dataclass
class _Lesson:
    """A log in order of time, encoded. With no times, every row is at 0."""

    rows: list[LoggedOutcome]
    times: list[int]
    features: np.ndarray
    hashes: np.ndarray
    unreadable: int

    def digest(self, places: Sequence[int]) -> int:
        return int(self.hashes[list(places)].sum())

    def opening(self, places: Sequence[int]) -> int:
        first = self.hashes[list(places[:_OPENING_ROWS])]
        return int.from_bytes(blake2b(first.tobytes(), digest_size=8).digest())


@dataclass
class Plan:
    """The parts to send in order, and the rows left out of them, by cause."""

    parts: list[History]
    left_out: dict[str, int]
    unreadable_features: int


def plan(
    log: Log, name: str, experiment: Experiment, taught: list[Stretch], now: int, separate: bool
) -> Plan:
    """Plan a prepared log for a ledger that has been `taught` so far.

    Rows in a period that was taught from other rows are taken for another export of the same
    events, and left out, unless the log is said to be `separate`. So are rows with no times that
    open as a taught stretch does.
    """
    lesson = _encode(log, experiment)
    fresh, left_out = _untaught(lesson, taught, separate)
    known = known_arms(log, experiment)
    left_out["of unknown arms"] = sum(lesson.rows[at].arm not in known for at in fresh)
    parts, size = [], _rows_in_a_part(lesson, known, experiment)
    for run in _runs(fresh):
        if len(taught) >= MOST_STRETCHES:
            raise log.error(f"an epoch can be taught {MOST_STRETCHES} logs; join them into one")
        earlier, digest = taught, 0
        for places in _cut(run, size):
            digest = (digest + lesson.digest(places)) % 2**64
            first, last = lesson.times[run.start], lesson.times[places[-1]]
            rows = places.stop - run.start
            after = [*earlier, Stretch(first, last, rows, digest, lesson.opening(run))]
            part = History(name, lineage_of(experiment), taught, after, [], [], [])
            _fill(part, lesson, [at for at in places if lesson.rows[at].arm in known], experiment)
            # A row from the future would make `half_life` forget the present.
            part.times = [min(time or now, now) for time in part.times]
            parts.append(part)
            taught = after
    left_out = {cause: count for cause, count in left_out.items() if count}
    return Plan(parts, left_out, lesson.unreadable)


def _encode(log: Log, experiment: Experiment) -> _Lesson:
    times = [int(row.time or 0) for row in log.rows]
    features, unreadable = encode_shown(Model(experiment), log.rows)
    # Every missing value must hash alike, whatever bits its NaN has.
    plain = np.nan_to_num(features, nan=-1.0)
    encode = msgspec.msgpack.Encoder(order="sorted").encode
    digests = b"".join(
        blake2b(
            encode((row.arm, row.action, row.reward, time, x.tobytes(), *_place(row, experiment))),
            digest_size=8,
        ).digest()
        for row, time, x in zip(log.rows, times, plain, strict=True)
    )
    return _Lesson(log.rows, times, features, np.frombuffer(digests, "<u8"), unreadable)


def _place(row: LoggedOutcome, experiment: Experiment) -> tuple[str | int, ...]:
    """Nothing for a plain row, which must hash as it did in earlier releases."""
    item = row.item if experiment.per_item else None
    return (item or "", row.position or 0) if item or row.position else ()


def _untaught(
    lesson: _Lesson, taught: list[Stretch], separate: bool
) -> tuple[list[int], dict[str, int]]:
    """The places of the rows that no stretch accounts for."""
    fresh, time_of = list(range(len(lesson.rows))), lesson.times.__getitem__
    unmatched = []
    for stretch in taught:
        start = bisect_left(fresh, stretch.first, key=time_of)
        same = slice(start, start + stretch.rows)
        if len(fresh[same]) == stretch.rows and lesson.digest(fresh[same]) == stretch.digest:
            del fresh[same]
        elif not separate and (stretch.last or lesson.opening(fresh) == stretch.opening):
            unmatched.append(stretch)
    unknown = len(fresh)
    for stretch in unmatched:
        start = bisect_left(fresh, stretch.first, key=time_of)
        del fresh[start : bisect_right(fresh, stretch.last, key=time_of)]
    return fresh, {TAUGHT: len(lesson.rows) - unknown, OVERLAPPING: unknown - len(fresh)}


def _runs(places: list[int]) -> Iterator[range]:
    """Cut at every gap, so that a stretch is found again whatever becomes of the rows around it."""
    gaps = np.flatnonzero(np.diff(places) > 1) + 1
    for run in np.split(np.array(places), gaps) if places else ():
        yield range(run[0], run[-1] + 1)


def _rows_in_a_part(lesson: _Lesson, arms: set[str], experiment: Experiment) -> int:
    items = {row.item or "" for row in lesson.rows}
    names = sum(max((len(it.encode()) for it in some), default=0) for some in (arms, items))
    row_bytes = 32 + names + 4 * (lesson.features.shape[1] + len(experiment.actions))
    return min(PART_ROWS, PART_BYTES // row_bytes)


def _cut(run: range, size: int) -> Iterator[range]:
    return (run[start : start + size] for start in range(0, len(run), size))


def _fill(part: History, lesson: _Lesson, places: list[int], experiment: Experiment) -> None:
    rows = [lesson.rows[at] for at in places]
    part.arms = [row.arm for row in rows]
    part.rewards = scale(np.array([row.reward for row in rows], np.float64), experiment).tolist()
    part.times = [lesson.times[at] for at in places]
    part.features = lesson.features[places].astype(np.float32).tobytes()
    actions = [[(row.action or {})[name] for name in experiment.actions] for row in rows]
    part.actions = np.array(actions, np.float32).tobytes()
    if experiment.per_item:
        part.items = [row.item or "" for row in rows]
    if experiment.positions > 1:
        part.positions = [row.position or 0 for row in rows]
