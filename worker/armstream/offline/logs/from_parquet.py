"""Parquet rows as JSON records, so that they are read as the lines of a JSON log are."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from armstream.offline.logs.columns import Columns
from armstream.offline.logs.from_json import Record
from armstream_schemas import ArmstreamError

_MAGIC = b"PAR1"
_BATCH_ROWS = 512
_BUFFER_BYTES = 1 << 20
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def is_parquet(path: Path) -> bool:
    """A folder is taken for the parts of one table."""
    if path.is_dir() or path.suffix.lower() == ".parquet":
        return True
    try:
        with path.open("rb") as file:
            start = file.read(len(_MAGIC) + 1)
    except OSError:
        return False
    # Text may begin with those four letters too, but not go on with a control code.
    return start[:-1] == _MAGIC and start[-1:] < b"\x20" and not start[-1:].isspace()


def parquet_records(path: Path, columns: Columns) -> Iterator[Record]:
    """Reads a few rows at a time, and only the columns that a log can use."""
    try:
        import pyarrow
    except ImportError:
        raise ArmstreamError(f"{path}: reading Parquet needs `pip install pyarrow`") from None
    for part in _parts(path):
        inside = part.relative_to(path)
        # Warehouses move a column that they partition by into the path, as in experiment=price/.
        keys = (it.split("=", 1) for it in inside.parent.parts if "=" in it)
        fixed = {name: None if it == _NO_VALUE else unquote(it) for name, it in keys}
        where = f"{inside}, " if inside.name else ""
        try:
            for number, row in zip(count(1), _rows(part, columns), strict=False):
                yield f"{where}row {number}", _encode(fixed | row)
        except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            raise ArmstreamError(f"{part}: cannot be read as Parquet: {error}") from None


def _parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists():
        raise ArmstreamError(f"{path}: a Delta table's files hold deleted rows too; export it")
    # Writers mark what is no part of the table, such as _SUCCESS, by its first character.
    parts = [
        it
        for it in sorted(path.rglob("*"))
        if not any(name[0] in "._" for name in it.relative_to(path).parts)
        and it.is_file()
        and it.stat().st_size
    ]
    if not parts:
        raise ArmstreamError(f"{path}: is a folder with no Parquet files")
    return parts


def _rows(path: Path, columns: Columns) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
    with ParquetFile(path, coerce_int96_timestamp_unit="us", **options) as file:
        names = file.schema_arrow.names
        used = list(filter(columns.uses, names)) or names[:1]
        # The first row names the other columns, so that an error message can suggest them.
        others = dict.fromkeys(name for name in names if name not in used)
        for batch in file.iter_batches(_BATCH_ROWS, columns=used, use_threads=False):
            arrays: dict[str, Any] = {}
            for name, array in zip(batch.schema.names, batch.columns, strict=True):
                array = array.cast(_plain(array.type), safe=False)
                if name.lower() == "features" and pa.types.is_struct(array.type):
                    # Its fields are columns too, whose letter case a warehouse may have changed.
                    fields = (f"features.{it.name}" for it in array.type)
                    arrays.update(zip(fields, array.flatten(), strict=True))
                else:
                    arrays[name] = array
            for row in pa.table(arrays).to_pylist(maps_as_pydicts="strict"):
                yield row | others
                others = {}


def _plain(kind: Any) -> Any:
    """The type with bytes as text, and with times that Python can hold, in UTC."""
    import pyarrow as pa

    if pa.types.is_timestamp(kind):
        return pa.timestamp("us")
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return pa.large_string()
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(it.name, _plain(it.type)) for it in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_plain(kind.value_type))
    return kind
