"""Removes from `policies` the items of experiments that were reset or deleted."""

from armstream.engine.outbox import Outbox
from armstream.formats.snapshots import ItemRows, item_record


class Sweeper:
    """There may be millions, so each step removes as many as its budget allows."""

    def __init__(self) -> None:
        self._left: dict[tuple[str, str], list[int]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._left)

    def start(self, ended: dict[tuple[str, str], ItemRows]) -> None:
        """Take on the items of these experiments and lineages, in place of any others."""
        self._left = {model: self._left.get(model) or list(rows) for model, rows in ended.items()}

    def sweep(self, out: Outbox) -> None:
        room = out.budget.rows
        for model, keys in list(self._left.items()):
            out.policies += [item_record(*model, key, b"") for key in keys[-room:]]
            room, keys[-room:] = room - len(keys), []
            if not keys:
                del self._left[model]
            if room <= 0:
                return
