"""Where the rows of items are kept, and which of them to forget."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import repeat

import numpy as np

from armstream.policies.items.rows import times_of

# One look at every row finds this share of them to forget next, so looks are rare.
_QUIETEST_SHARE = 16
_FEWEST_QUIET = 256


class ItemTable:
    """Rows by key, in three layers, so that a process needs only one copy of them.

    `published` is what has come back from Kafka: someone else keeps it current, and shares it.
    Above it lie the rows that are on their way, and above those `unsent`. An empty row hides a
    forgotten item. Without Kafka, all rows stay in `unsent`.
    """

    def __init__(self) -> None:
        self.unsent: dict[int, bytes] = {}
        self.unsent_bytes = 0
        self._sent: dict[int, bytes] = {}
        self._sendings: deque[tuple[int, dict[int, bytes]]] = deque()
        self._published: Mapping[int, bytes] = {}
        self._count = 0
        # The times and keys of the quietest items, as of the last look. The quietest is last.
        self._quiet = np.empty((0, 2), np.intp)

    def __len__(self) -> int:
        return self._count

    def open(self, published: Mapping[int, bytes]) -> None:
        """Go on from these rows. They are not copied, and never changed."""
        self._published, self._count = published, len(published)

    def get(self, keys: Iterable[int]) -> list[bytes]:
        unsent, sent, published = self.unsent, self._sent, self._published
        if not (unsent or sent):
            return list(map(published.get, keys, repeat(b"")))
        return [
            unsent[key] if key in unsent else sent[key] if key in sent else published.get(key, b"")
            for key in keys
        ]

    def put(self, keys: list[int], rows: list[bytes], new: int) -> None:
        """`new` is how many of them had no row."""
        self._count += new
        replaced = sum(map(len, map(self.unsent.get, keys, repeat(b""))))
        self.unsent_bytes += sum(map(len, rows)) - replaced
        self.unsent.update(zip(keys, rows, strict=True))

    def send(self, version: int) -> dict[int, bytes]:
        """The rows that changed since the last call, to be published with this version."""
        rows, self.unsent, self.unsent_bytes = self.unsent, {}, 0
        if rows:
            self._sent |= rows
            self._sendings.append((version, rows))
        return rows

    def confirm(self, version: int, published: Mapping[int, bytes]) -> None:
        """Let go of what was sent up to this version, since `published` now has it."""
        self._published = published
        if self._sendings and self._sendings[0][0] <= version:
            self._sendings = deque(it for it in self._sendings if it[0] > version)
            self._sent = {}
            for _, rows in self._sendings:
                self._sent |= rows

    def forget(self, before: int, room: int, most: int) -> int:
        """Forget up to `most` items: those quiet since `before`, and the quietest beyond `room`."""
        forgotten = 0
        while self._count and forgotten < most:
            if not len(self._quiet):
                self._find_quietest()
                continue
            time, key = self._quiet[-1].tolist()
            if time >= before and self._count <= room:
                break
            self._quiet = self._quiet[:-1]
            [row] = self.get([key])
            if row and times_of([row], 1)[0] == time:
                self._remove(key)
                forgotten += 1
        return forgotten

    def _remove(self, key: int) -> None:
        self._count -= 1
        self.unsent_bytes -= len(self.unsent.pop(key, b""))
        if key in self._sent or key in self._published:
            self.unsent[key] = b""

    def _find_quietest(self) -> None:
        changed, published = self._sent | self.unsent, self._published
        live = {key: row for key, row in changed.items() if row}
        keys = np.fromiter(published, np.intp, len(published))
        shown = ~np.isin(keys, np.fromiter(changed, np.intp, len(changed)))
        keys = np.concatenate([keys[shown], np.fromiter(live, np.intp, len(live))])
        times = times_of(published.values(), len(published))[shown]
        times = np.concatenate([times, times_of(live.values(), len(live))])
        self._count = len(keys)
        order = np.arange(len(keys))
        if (wanted := max(len(keys) // _QUIETEST_SHARE, _FEWEST_QUIET)) < len(keys):
            order = times.argpartition(wanted)[:wanted]
        order = order[np.lexsort((keys[order], times[order]))][::-1]
        self._quiet = np.column_stack([times[order], keys[order]])
