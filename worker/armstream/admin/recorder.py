"""The records that put a change in the history, in an order that a kill cannot spoil.

1. The history is written first if the change would destroy something that it lacks: another
   program's definition, a stop, or for a deletion, the record that could carry the entry.
2. The experiment's record is written with its entry in a header, so the two cannot come apart.
3. The history is written with that entry, which then outlives the record.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from armstream.admin.history import history_of, next_revision, stored_history
from armstream.admin.signature import Signature
from armstream.decide.catalog import Catalog
from armstream.formats.experiments import lineage_of, read_stored
from armstream.formats.records import Headers
from armstream.formats.revisions import HISTORY_KEY, REVISION_HEADER, KeptRevision, pack_history
from armstream_schemas import Experiment, limits


class Write(NamedTuple):
    """A record for the `experiments` topic. One without a value deletes what its key names.

    The history finds out by itself which settings of an experiment change, and calls that create,
    update, reset or delete. `action` is another word for it, such as "conclude", and `details` are
    sentences about what the settings do not show.
    """

    key: bytes
    value: bytes | None = None
    headers: Headers | None = None
    action: str | None = None
    details: tuple[str, ...] = ()


class Recorder:
    """Records one command's change. `read_stops` tells the catalog of some experiments' stops."""

    def __init__(
        self, catalog: Catalog, signature: Signature, read_stops: Callable[[set[str]], None]
    ) -> None:
        self._catalog = catalog
        self._signature = signature
        self._read_stops = read_stops
        # The experiments of every attempt, since one that failed may have written some of them.
        self._names: set[str] = set()

    def prepare(self, writes: list[Write]) -> tuple[list[Write], list[Write]]:
        """The histories to write first, and then the plan's records with their entries."""
        catalog, now = self._catalog, time.time_ns() // 1_000_000
        named = {write.key.decode(): write for write in writes if not write.key.startswith(b"\xff")}
        before = catalog.experiments()
        after = {
            name: read_stored(name, write.value, write.headers)
            for name, write in named.items()
            if write.value
        }
        at_risk = {name for name in named if _may_end_stop(before.get(name), after.get(name))}
        if unread := at_risk - self._names:
            self._read_stops(unread)
        self._names |= named.keys()
        histories, records = [], {write.key: write for write in writes}
        for name, write in named.items():
            history = history_of(catalog, name)
            revision = next_revision(
                name,
                history,
                before.get(name),
                after.get(name),
                now,
                signature=self._signature,
                action=write.action,
                details=write.details,
            )
            if write.value is None:
                history.append(KeptRevision(revision, removes=catalog.stamps[name].time))
            else:
                header = REVISION_HEADER, msgspec.json.encode(revision)
                records[write.key] = write._replace(headers=[*(write.headers or ()), header])
            histories += self._store(name, history)
        return histories, list(records.values())

    def finish(self) -> list[Write]:
        """What to write once the catalog has the change: the histories, but for the oldest."""
        catalog = self._catalog
        writes = [
            write for name in self._names for write in self._store(name, history_of(catalog, name))
        ]
        live = catalog.entries.keys() | catalog.faulty.keys()
        deleted = [name for name in catalog.histories if name not in live]
        return writes + [Write(_key(name)) for name in deleted[: -limits.DELETED_HISTORIES]]

    def _store(self, name: str, history: list[KeptRevision]) -> list[Write]:
        if history == stored_history(self._catalog, name):
            return []
        return [Write(_key(name), pack_history(history))]


def _key(name: str) -> bytes:
    return HISTORY_KEY + name.encode()


def _may_end_stop(old: Experiment | None, new: Experiment | None) -> bool:
    """Whether a stop that only a snapshot knows of could be lost to the history by this change."""
    if old is None or new is None:
        return bool(old and old.guards)
    if old.resumed != new.resumed:
        return True
    return bool(old.guards) and (old.guards != new.guards or lineage_of(old) != lineage_of(new))
