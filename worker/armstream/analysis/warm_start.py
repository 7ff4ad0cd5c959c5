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

from armstream.analysis.logs.log import Log, quoted
from armstream.analysis.logs.outcome import LoggedOutcome
from armstream.formats.history import History, Stretch
from armstream.model.model import Model
from armstream.stats.ledger import scale
from armstream_schemas import Experiment, Feature
from armstream_schemas.stored_experiment import lineage_of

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


def prepare(log: Log, name: str, experiment: Experiment) -> None:
    """Keep the rows that can teach the experiment, in order of time. Raises ArmstreamError."""
    log.drop(
        "of the live epoch",
        lambda row: row.epoch == experiment.epoch and row.experiment in (name, None),
    )
    log.drop_unusable("holdout", "paused")
    if experiment.actions:
        log.drop("with other actions", lambda row: not _has_actions(row, experiment))
    elif any(row.action and not row.arm for row in log.rows):
        raise log.error("has continuous actions, and the experiment has arms")
    elif log.rows and not {row.arm for row in log.rows} & set(experiment.arm_names):
        raise log.error(f"has none of the experiment's arms; its first is {log.rows[0].arm!r}")
    if not log.rows and "of the live epoch" not in log.left_out:
        raise log.error("has no row that can teach")
    _check_rewards(log, experiment)
    untimed = sum(row.time is None for row in log.rows)
    if 0 < untimed < len(log.rows):
        raise log.error(f"{untimed:,} rows have no time; give one for every row, or for none")
    if untimed and any(isinstance(it, Feature) and it.cycle for it in experiment.features.values()):
        raise log.error("a cycle feature needs the rows' times; name them with --time-column")
    log.rows.sort(key=lambda row: row.time or 0)
    if unknown := {row.arm for row in log.rows} - set(experiment.arm_names or [""]):
        log.notes.append(f"the experiment has no arm {quoted(unknown)}")
    if log.rows:
        log.note_unmatched_features(experiment)


def _has_actions(row: LoggedOutcome, experiment: Experiment) -> bool:
    action = row.action or {}
    return all(
        name in action and limit.min <= action[name] <= limit.max
        for name, limit in experiment.actions.items()
    )


def _check_rewards(log: Log, experiment: Experiment) -> None:
    low, high = experiment.reward.bounds
    outside = [row.reward for row in log.rows if not low <= (row.reward or 0) <= high]
    if outside and experiment.reward.range is None:
        raise log.error(f"the reward {outside[0]:g} is outside [0, 1]; declare reward.range")
    if outside:
        log.notes.append(f"{len(outside):,} rewards are clipped to the range")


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
    known = set(experiment.arm_names or [""])
    left_out["of unknown arms"] = sum(lesson.rows[at].arm not in known for at in fresh)
    parts = []
    for run in _runs(fresh):
        if len(taught) >= MOST_STRETCHES:
            raise log.error(f"an epoch can be taught {MOST_STRETCHES} logs; join them into one")
        earlier, digest = taught, 0
        for places in _cut(run, experiment):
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
    features, unreadable = Model(experiment).encode([row.features for row in log.rows], times)
    # Every missing value must hash alike, whatever bits its NaN has.
    plain = np.nan_to_num(features, nan=-1.0)
    encode = msgspec.msgpack.Encoder(order="sorted").encode
    digests = b"".join(
        blake2b(
            encode((row.arm, row.action, row.reward, time, x.tobytes())), digest_size=8
        ).digest()
        for row, time, x in zip(log.rows, times, plain, strict=True)
    )
    return _Lesson(log.rows, times, features, np.frombuffer(digests, "<u8"), unreadable)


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


def _cut(run: range, experiment: Experiment) -> Iterator[range]:
    longest = max((len(arm.encode()) for arm in experiment.arm_names), default=0)
    row_bytes = 32 + longest + 4 * (len(experiment.features) + len(experiment.actions))
    size = min(PART_ROWS, PART_BYTES // row_bytes)
    return (run[start : start + size] for start in range(0, len(run), size))


def _fill(part: History, lesson: _Lesson, places: list[int], experiment: Experiment) -> None:
    rows = [lesson.rows[at] for at in places]
    part.arms = [row.arm for row in rows]
    part.rewards = scale(np.array([row.reward for row in rows], np.float64), experiment).tolist()
    part.times = [lesson.times[at] for at in places]
    part.features = lesson.features[places].astype(np.float32).tobytes()
    actions = [[(row.action or {})[name] for name in experiment.actions] for row in rows]
    part.actions = np.array(actions, np.float32).tobytes()
