"""Rows on disk, so that a run of any length needs the same memory."""

import itertools
import sqlite3
import tempfile
from collections import defaultdict
from operator import itemgetter

import msgspec

_BATCH_ROWS = 10_000


class Journal:
    """An append-only list of small rows. Any thread may append."""

    def __init__(self):
        self._file = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115 (it lives as long as this)

    def append(self, *row):
        self._file.write(msgspec.json.encode(row) + b"\n")

    def __iter__(self):
        self._file.flush()
        with open(self._file.name, "rb") as lines:
            yield from map(msgspec.json.decode, lines)

    def __del__(self):
        self._file.close()


class Groups:
    """Takes rows in any order, and gives them back grouped by their experiment and subject.

    `kinds` gives the type of each kind of row.
    """

    def __init__(self, **kinds):
        self._decoders = {kind: msgspec.msgpack.Decoder(row).decode for kind, row in kinds.items()}
        self._encode = msgspec.msgpack.Encoder().encode
        self._batch = []
        # With no name, SQLite uses a temporary file, and it sorts on disk too.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE rows (key, kind, row)")

    def add(self, experiment, subject, kind, row):
        self._batch.append((self._encode((experiment, str(subject))), kind, self._encode(row)))
        if len(self._batch) >= _BATCH_ROWS:
            self._write()

    def drain(self):
        """Yield each (experiment, subject), with a list of its rows for each kind."""
        self._write()
        in_order = self._database.execute("SELECT * FROM rows ORDER BY key")
        for key, rows in itertools.groupby(in_order, itemgetter(0)):
            by_kind = defaultdict(list)
            for _, kind, row in rows:
                by_kind[kind].append(self._decoders[kind](row))
            yield tuple(msgspec.msgpack.decode(key)), by_kind
        self._database.close()

    def _write(self):
        self._database.executemany("INSERT INTO rows VALUES (?, ?, ?)", self._batch)
        self._batch.clear()
