"""Parquet rows as JSON records, so that they are read as the lines of a JSON log are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from armstream.offline.logs.columns import Columns
from armstream.offline.logs.from_json import Record
from armstream.offline.logs.tables import needs_export, parts_of
from armstream_schemas import ArmstreamError

_MAGIC = b"PAR1"
_BATCH_ROWS = 512
_BUFFER_BYTES = 1 << 20
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_IN_SINGLE_PRECISION = 2**24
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
    import pyarrow

    for part in parts_of(path) if path.is_dir() else [path]:
        inside = part.relative_to(path)
        # Warehouses move a column that they partition by into the path, as in experiment=price/.
        keys = (folder.split("=", 1) for folder in inside.parent.parts if "=" in folder)
        fixed = {name: None if value == _NO_VALUE else unquote(value) for name, value in keys}
        where = f"{inside}, " if inside.name else ""
        try:
            for number, row in enumerate(_rows(part, columns, is_part=part != path), start=1):
                yield f"{where}row {number}", _encode(fixed | row)
        except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            raise ArmstreamError(f"{part}: cannot be read as Parquet: {error}") from None


def _rows(path: Path, columns: Columns, is_part: bool) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
    with ParquetFile(path, coerce_int96_timestamp_unit="us", **options) as file:
        if is_part and b"iceberg.schema" in (file.metadata.metadata or ()):
            raise needs_export(path, "an Iceberg table")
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
                    fields = (f"features.{field.name}" for field in array.type)
                    arrays.update(zip(fields, array.flatten(), strict=True))
                else:
                    arrays[name] = array
            arrays = {name: _exact(name, array, columns) for name, array in arrays.items()}
            for row in pa.table(arrays).to_pylist(maps_as_pydicts="strict"):
                yield row | others
                others = {}


def _exact(name: str, array: Any, columns: Columns) -> Any:
    """The column with floats that mean the same in JSON. Raises ValueError."""
    import pyarrow as pa
    import pyarrow.compute as pc

    is_list = pa.types.is_large_list(array.type)
    numbers = array.flatten() if is_list else array
    if numbers.type == pa.float32() and (columns.holds_names(name) or name.lower() == "arms"):
        if (pc.max(pc.abs(numbers)).as_py() or 0) >= _WHOLE_IN_SINGLE_PRECISION:
            raise ValueError(f"the floats of {name!r} may have lost digits; export them as text")
        # Widened directly, the arm 9.99 would become 9.989999771118164.
        for kind in (pa.string(), pa.float64()):
            array = array.cast(pa.large_list(kind) if is_list else kind)
    # JSON would turn an infinity into null, and so into a missing value.
    if pa.types.is_floating(array.type) and pc.any(pc.is_inf(array)).as_py():
        return array.cast(pa.string())
    return array


def _plain(kind: Any) -> Any:
    """The type with bytes as text, and with times that Python can hold, in UTC."""
    import pyarrow as pa

    if pa.types.is_timestamp(kind):
        return pa.timestamp("us")
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return pa.large_string()
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_plain(kind.value_type))
    return kind
