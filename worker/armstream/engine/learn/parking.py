"""Updates that wait in `state` for a model that cannot take them yet."""

from collections import defaultdict
from collections.abc import Iterator

from armstream.engine.changelog import Changelog
from armstream.formats.state import Parked
from armstream.formats.stored import pack
from armstream.formats.updates import AnyUpdate, Update, read_update


class Parking:
    """One table of updates. A model is named by its experiment and a label, such as its lineage."""

    def __init__(self, changelog: Changelog, table: str) -> None:
        self._table = changelog.table(table, Parked)
        # The size of each model's updates, by their offsets.
        self._sizes: defaultdict[tuple[str, str], dict[int, int]] = defaultdict(dict)
        for parked in self._table.rows.values():
            self._sizes[parked.experiment, parked.lineage][parked.offset] = len(parked.update)

    def models(self) -> list[tuple[str, str]]:
        """The experiment and label of each model that updates wait for."""
        return list(self._sizes)

    def size(self, name: str, label: str) -> int:
        """The bytes that wait for a model."""
        return sum(self._sizes.get((name, label), {}).values())

    def add(self, offset: int, update: AnyUpdate, label: str) -> None:
        model = update.experiment, label
        # While a model cannot be opened each context is a dead letter, so their counts never end.
        if isinstance(update, Update) and update.is_only_counts and model in self._sizes:
            return
        self._table.put(str(offset), parked := Parked(*model, offset, pack(update)))
        self._sizes[model][offset] = len(parked.update)

    def read(self, name: str, label: str) -> Iterator[tuple[int, AnyUpdate]]:
        """A model's updates in order, each with its offset."""
        for offset in sorted(self._sizes.get((name, label), ())):
            yield offset, read_update(self._table.rows[str(offset)].update)

    def drop(self, name: str, label: str) -> None:
        for offset in self._sizes.pop((name, label), ()):
            self._table.delete(str(offset))
