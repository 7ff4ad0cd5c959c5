"""Updates for a model that cannot be opened. They wait in `state` for a worker that can open it."""

from collections import defaultdict

from armstream.engine.changelog import Changelog
from armstream.formats.history import History
from armstream.formats.state import Parked
from armstream.formats.stored import pack
from armstream.formats.updates import Update, read_update


class Parking:
    def __init__(self, changelog: Changelog) -> None:
        self._table = changelog.table("parked", Parked)
        self._offsets: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        for parked in self._table.rows.values():
            self._offsets[parked.experiment, parked.lineage].add(parked.offset)

    def models(self) -> list[tuple[str, str]]:
        """The experiment and lineage of each model that updates wait for."""
        return list(self._offsets)

    def add(self, offset: int, update: Update | History) -> None:
        model = update.experiment, update.lineage
        # Each of the experiment's contexts is a dead letter now, so counts of those never end.
        teaches = isinstance(update, History) or update.opened or update.hints or update.closed
        if not teaches and model in self._offsets:
            return
        self._table.put(str(offset), Parked(*model, offset, pack(update)))
        self._offsets[model].add(offset)

    def take(self, name: str, lineage: str) -> list[tuple[int, Update | History]]:
        """Remove a model's updates, and return them in order, each with its offset."""
        offsets = sorted(self._offsets.pop((name, lineage), ()))
        return [(at, read_update(self._table.delete(str(at)).update)) for at in offsets]
