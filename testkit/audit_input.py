"""The audit's view of the records: what was sent, and which of it became a dead letter."""

import sqlite3
from typing import Any

import msgspec

# A decision's or a unit's rewards have these values, so each is one base-4 digit of their sum.
REWARD_VALUES = (1, 4, 16, 64)


class Place(msgspec.Struct, gc=False):
    arm: str
    probability: float
    reward: float | None = None


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    """The fields of any public event that the audit looks at."""

    id: str | None = None
    experiment: str | None = None
    arm: str | None = None
    probability: float | None = None
    time: int | None = None
    repeat: bool = False
    mixed: bool = False
    reward: float | None = None
    reason: str | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    unit: str | int | None = None
    ranking: list[Place] | None = None
    decision: dict | None = None
    value: Any = None
    model: int | None = None
    metrics: dict[str, float | None] | None = None
    status: str | None = None


class Asked(msgspec.Struct, array_like=True, gc=False):
    """One context that was no dead letter. A local one brought its decision with it."""

    id: str
    is_local: bool
    arrived: float


class Sent(msgspec.Struct, array_like=True, gc=False):
    """One reward record. `refusal` is the reason on its dead letter, if it has one."""

    value: float
    time: int
    written: int
    arrived: float
    refusal: str | None
    arm: str | None = None
    # Whether `time` is the event's own, and not its record's timestamp.
    has_time: bool = True


decode = msgspec.json.Decoder(Event).decode


def times_counted(value, outcome):
    """How often the reward with this value is in an outcome, or in one position of it."""
    return int(outcome.reward or 0) // value % 4


class Input:
    """Reads input records, and holds each dead letter against the record that it names."""

    def __init__(self, found, experiments, arrivals, read):
        self._found, self._experiments = found, experiments
        self._arrivals, self.read = arrivals, read
        self._letters = sqlite3.connect("")
        self._letters.execute("CREATE TABLE letters (place PRIMARY KEY, reason) WITHOUT ROWID")

    def read_dead_letters(self, topics):
        for record in self.read(topics.dead_letters, "dead letters"):
            letter = decode(record.value)
            self._found.counts[f"dead letters: {letter.reason}"] += 1
            # A source's record has a dead letter for each of its experiments.
            experiment = None if letter.topic in topics else letter.experiment
            row = _place(letter.topic, letter, experiment), letter.reason
            added = self._letters.execute("INSERT OR IGNORE INTO letters VALUES (?, ?)", row)
            self._found.report("doubled dead letters", row, not added.rowcount)

    def contexts(self, topic):
        """Yield each sound context as its Event and its Asked."""
        for record, context in self._sound(topic, "contexts"):
            if refusal := self._take_letter(topic, record):
                self._found.report("refused contexts", (context.id, refusal))
            else:
                is_local = context.decision is not None
                yield context, Asked(context.id, is_local, self._arrived(topic, record))

    def rewards(self, topic):
        """Yield each sound reward that the audit can trace, as its Event and its Sent."""
        for record, reward in self._sound(topic, "rewards"):
            sent = self.as_sent(topic, record, reward)
            if sent.value:
                yield reward, sent

    def as_sent(self, topic, record, reward, experiment=None):
        return Sent(
            reward.reward or (reward.metrics or {}).get("sales"),
            reward.time or record.timestamp,
            record.timestamp,
            self._arrived(topic, record),
            self._take_letter(topic, record, experiment),
            reward.arm,
            bool(reward.time),
        )

    def expect_letter(self, topic, record, reason, experiment=None):
        given, place = self._take_letter(topic, record, experiment), _place(topic, record, None)
        self._found.report("lost dead letters", place, given is None)
        self._found.report("unprovoked dead letters", (place, given), given not in (None, reason))

    def finish(self):
        """The dead letters that are left name no record."""
        for place, reason in self._letters.execute("SELECT * FROM letters"):
            self._found.report("invented dead letters", (place, reason))
        self._letters.close()

    def _sound(self, topic, name):
        for record in self.read(topic, name):
            try:
                event = decode(record.value or b"")
            except msgspec.DecodeError:
                event = Event()
            is_empty = name == "rewards" and event.reward is None and not event.metrics
            if event.experiment in self._experiments and (event.id or event.unit):
                yield record, event
            elif event.experiment and (event.id or event.unit) and not is_empty:
                self.expect_letter(topic, record, "unknown_experiment")
            else:
                self.expect_letter(topic, record, "malformed")

    def _arrived(self, topic, record):
        return self._arrivals.of(topic, record) if self._arrivals else record.timestamp

    def _take_letter(self, topic, record, experiment=None):
        place = (_place(topic, record, experiment),)
        row = self._letters.execute("SELECT reason FROM letters WHERE place = ?", place).fetchone()
        if row:
            self._letters.execute("DELETE FROM letters WHERE place = ?", place)
        return row and row[0]


def _place(topic, record, experiment):
    return f"{topic}/{record.partition}/{record.offset}/{experiment or ''}"
