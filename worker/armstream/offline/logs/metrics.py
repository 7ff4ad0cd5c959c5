"""The metrics of each row of a log, and the weights with which its reward includes them."""

from collections.abc import Collection, Sequence
from typing import Any

from armstream.csv.sheet import Sheet
from armstream.csv.values import same_name
from armstream.offline.logs.cells import json_cells, optional
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.from_json import reader_of

Numbers = dict[str, float | None]

read_numbers = reader_of(Numbers)


def metrics_of(sheet: Sheet, columns: Columns) -> dict[str, Sequence[Any]]:
    """The parts "metrics" and "weights" of the rows, where the log has them."""
    parts = {
        "metrics": _numbers_by_name(sheet, columns, "metrics", columns.metrics),
        "weights": _numbers_by_name(sheet, columns, "weights", ()),
    }
    return {part: rows for part, rows in parts.items() if any(rows)}


def _numbers_by_name(
    sheet: Sheet, columns: Columns, part: str, wanted: Collection[str]
) -> list[Numbers | None]:
    """From a column of JSON objects, or else from one column a name, as PART.NAME or NAME.

    Any log may have columns called so, which must not stop one whose metrics nobody asked for.
    """
    strict = bool(columns.metrics)
    if columns.find(sheet, part) and any(cell.startswith("{") for cell in sheet.cells(part)):
        return json_cells(sheet, part, read_numbers, "a JSON object of numbers", strict)
    spelling = {same_name(name): name for name in columns.metrics}
    found = {name: own for name in wanted if (own := sheet.find(name))}
    for column in sheet.names:
        prefix, dot, name = column.partition(".")
        if dot and prefix.lower() == part:
            found[spelling.get(same_name(name), name)] = column
    values = [optional(sheet.numbers(column, strict=strict)) for column in found.values()]
    return [dict(zip(found, row, strict=True)) for row in zip(*values, strict=True)]
