"""Recognise Debezium's change events, which repeat a row each time that anything touches it."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple


class Change(NamedTuple):
    """A change event. `path` leads from the `record` to the `envelope` that holds the rows."""

    record: Any
    path: tuple[str, ...]
    envelope: Any
    # A snapshot repeats a row as it stands, and so does the deletion of a flattened row.
    is_copy: bool
    is_update: bool

    def before(self) -> Any:
        """The record as if the row had stayed as it was. None if it does not have the old row."""
        old_row = self.envelope.get("before")
        return old_row and _overlay(self.record, self.path, {"after": old_row})

    def unmarked(self) -> Any:
        """The record without the fields that say what kind of change it is."""
        inner = _overlay(self.record, self.path, dict.fromkeys(["op", "__op", "__deleted"]))
        return _overlay(inner, (), {"iodebeziumop": None})


def find_change(record: Any) -> Change | None:
    """The change in a record, also inside Connect's envelope or a CloudEvent."""
    path: tuple[str, ...] = ()
    envelope = record
    while type(envelope) is dict or isinstance(envelope, Mapping):
        if "after" in envelope and (op := envelope.get("op") or record.get("iodebeziumop")):
            return Change(record, path, envelope, op == "r", op == "u")
        if "__op" in envelope or "__deleted" in envelope:
            op, is_deleted = envelope.get("__op"), envelope.get("__deleted") in (True, "true")
            return Change(record, path, envelope, is_deleted or op in ("r", "d"), op == "u")
        if (key := "payload" if "payload" in envelope else "data") not in envelope:
            break
        envelope, path = envelope[key], (*path, key)
    return None


def _overlay(record: Any, path: tuple[str, ...], fields: dict[str, Any]) -> Any:
    return ChainMap(
        {path[0]: _overlay(record[path[0]], path[1:], fields)} if path else fields, record
    )
