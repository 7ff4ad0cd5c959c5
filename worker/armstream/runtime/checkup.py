"""What no experiment's snapshot can tell: whether a worker runs, and the latest dead letters."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from armstream.connect.admin_client import administering
from armstream.connect.kafka_clients import Offsets
from armstream.connect.read_topic import Reader, reading
from armstream.results.problems import FAULTS, Problem
from armstream.runtime.clock import now_ms
from armstream.runtime.kafka.groups import contact_in, progress_group
from armstream_schemas import Connection, DeadLetter

# Workers leave a note every 2 s, with traffic or without. This allows for a restart.
_WORKERS_DOWN_MS = 30_000
_STRAY_MS = 15 * 60_000
_LETTERS_SHOWN = 5
_OFFSETS_SEARCHED = 500

Letter = dict[str, Any]
# Gives the experiment of a name, or None.
Find = Callable[[str], object]


class Checkup(NamedTuple):
    """One look at a deployment."""

    time: int
    # When a worker last left a note: 0 if none has, and None if this user may not read the notes.
    last_contact: int | None
    # Newest first, and without their payloads, which may hold personal data.
    letters: list[Letter]
    letter_ends: Offsets

    @property
    def workers_are_down(self) -> bool:
        return self.last_contact is not None and self.time - self.last_contact > _WORKERS_DOWN_MS

    def latest_letters(self, name: str | None) -> list[Letter]:
        """Those of one experiment, or with None, of all."""
        own = [letter for letter in self.letters if name in (None, letter.get("experiment"))]
        return own[:_LETTERS_SHOWN]

    def problems(self, find: Find) -> list[Problem]:
        """The problems that belong to none of the experiments, or to all."""
        return [*self._of_workers(), *self._of_strays(find)]

    def _of_workers(self) -> Iterator[Problem]:
        if not self.workers_are_down:
            return
        since = "None has been seen yet."
        if self.last_contact:
            since = f"The last was seen on {_moment(self.last_contact)}."
        advice = (
            f"{since} Start a worker. Until then, records wait in Kafka, nothing is "
            "learned, and only local clients decide, from their last model."
        )
        yield Problem("No worker is running", advice, "no_worker")

    def _of_strays(self, find: Find) -> Iterator[Problem]:
        newest = {
            letter["reason"]: letter
            for letter in reversed(self.letters)
            if self.time - letter["time"] < _STRAY_MS and not find(letter.get("experiment", ""))
        }
        for reason, letter in newest.items():
            words = FAULTS[reason]
            place = f"{letter['topic']}, partition {letter['partition']}, offset {letter['offset']}"
            advice = f"The last came on {_moment(letter['time'])}. {words.advice}"
            yield Problem(f"Records {words.what}", advice, reason, f"{letter['detail']} ({place})")


# `check_up` with its connection.
Checker = Callable[[Checkup | None], Checkup]


def check_up(connection: Connection, earlier: Checkup | None = None) -> Checkup:
    """Ask Kafka. Dead letters are read only if there are more than `earlier` had. Blocks."""
    topics = connection.topics
    with administering(connection) as admin:
        partitions = admin.require(topics.dead_letters)[topics.dead_letters].partitions
        time = now_ms()
        note = admin.note(progress_group(connection.prefix), topics.slots)
    contact = contact_in(note)
    last_contact = None if note is None else contact.time if contact else 0
    with reading(connection) as reader:
        ends = reader.ends(partitions)
        is_same = earlier and earlier.letter_ends == ends
        letters = earlier.letters if earlier and is_same else _read_letters(reader, ends)
    return Checkup(time, last_contact, letters, ends)


def _read_letters(reader: Reader, ends: Offsets) -> list[Letter]:
    firsts, letters = reader.starts(ends), []
    starts = {at: max(firsts[at], end - _OFFSETS_SEARCHED) for at, end in ends.items()}
    for record in reader.records(starts, ends):
        # Other programs may share the topic.
        with suppress(ValueError):
            letter = msgspec.json.decode(record.value or b"", type=DeadLetter)
            letters.append({"time": record.timestamp, **msgspec.to_builtins(letter)})
            del letters[-1]["payload_base64"]
    return sorted(letters, key=lambda letter: letter["time"])[::-1]


def _moment(time: int) -> str:
    return f"{datetime.fromtimestamp(time / 1000, UTC):%d %b at %H:%M:%S} UTC"
