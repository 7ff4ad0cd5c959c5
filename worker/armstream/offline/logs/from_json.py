"""JSON records as a sheet, so that a value is read as the same cell is read in CSV."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, TypeVar

import msgspec
from msgspec import Raw

from armstream.csv.layout import MAX_BYTES, MAX_ROWS, Layout
from armstream.csv.sheet import Sheet, in_words
from armstream.csv.values import same_name, whole_name
from armstream.offline.logs.columns import Columns
from armstream_schemas import ArmstreamError, limits

# A JSON object with its place: a line's number, or a place in words.
Record = tuple[int | str, bytes]
T = TypeVar("T")

_MOST_TEXT = 2 * 2**30
_LONGEST_LINE = 4 * limits.RECORD_BYTES
# Strings are matched too, so that the words inside them are passed over.
_NOT_FINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity')
_AS_JSON = {b"NaN": b"null", b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"'}
# The fields in which Parquet's writers nest a list, and each of its elements.
_LIST_FIELDS, _ELEMENT_FIELDS = {"list", "bag"}, {"element", "item", "array", "array_element"}
_QUOTE = ord('"')
_read_text = msgspec.json.Decoder(str).decode


def reader_of(kind: type[T]) -> Callable[[bytes], T]:
    """A JSON decoder that also takes what Python's `json` writes: NaN as null, Infinity as text."""
    decode = msgspec.json.Decoder(kind).decode

    def read(text: bytes) -> T:
        if b"NaN" in text or b"Infinity" in text:
            text = _NOT_FINITE.sub(lambda found: _AS_JSON.get(found[0], found[0]), text)
        return decode(text)

    return read


read_object = reader_of(dict[str, Raw])
_read_array = reader_of(list[Raw])


def read_list(text: bytes) -> list[Raw]:
    """A list's elements, also where a warehouse shows the fields that Parquet nests them in.

    >>> [bytes(arm) for arm in read_list(b'{"list": [{"element": 1}, {"element": 2}]}')]
    [b'1', b'2']
    """
    inside = _unwrapped(text, _LIST_FIELDS)
    elements = [] if inside == b"null" else _read_array(inside)
    return [Raw(_unwrapped(bytes(element), _ELEMENT_FIELDS)) for element in elements]


def _unwrapped(text: bytes, wrappers: set[str]) -> bytes:
    if text.startswith(b"{") and len(fields := read_object(text)) == 1:
        [(name, value)] = fields.items()
        return bytes(value) if name.lower() in wrappers else text
    return text


def cell_of(value: Raw) -> str:
    """A string's text, nothing for null, and any other value as it is written."""
    text = bytes(value)
    if text[0] == _QUOTE:
        return _read_text(text)
    # Bytes that are not UTF-8 are kept, for whoever reads the cell to judge.
    return "" if text == b"null" else text.decode("utf-8", "surrogateescape")


def name_of(value: Raw, known: Container[str]) -> str:
    """As `cell_of`, but the number 17.0 is "17", unless "17.0" is `known`. Raises ValueError."""
    cell = cell_of(value)
    return cell if bytes(value)[0] == _QUOTE or cell in known else whole_name(cell)


def sheet_of(
    source: str, records: Iterable[Record], columns: Columns, experiment: str | None
) -> Sheet:
    """Only the fields that a log can use are kept, and of other experiments only their names."""
    layout, others, size = Layout(separator=None), set(), 0
    is_used, reward = lru_cache(maxsize=4096)(columns.uses), columns.reward or "reward"
    holds_names, arms = lru_cache(maxsize=4096)(columns.holds_names), set(columns.arms)
    for place, record in records:
        try:
            fields = read_object(record)
            named = fields.get("experiment") or fields.get("EXPERIMENT") or Raw(b"null")
            if name := cell_of(named):
                experiment = experiment or name
            if name in others:
                continue
            if name and name != experiment:
                others.add(name)
                fields = {key: value for key, value in fields.items() if value is named}
            elif columns.needs_reward:
                _need(reward, fields)
            row = {
                key: name_of(value, arms) if holds_names(key) else cell_of(value)
                for key, value in fields.items()
                if is_used(key)
            }
            size += _add(layout, place, row)
        except (ValueError, RecursionError) as error:
            raise ArmstreamError(f"{source}: {in_words(place)}: {error}") from None
        if len(layout.places) > MAX_ROWS:
            raise ArmstreamError(f"{source}: has more than {MAX_ROWS:,} rows; use a part of it")
        if size > _MOST_TEXT:
            raise ArmstreamError(f"{source}: holds over {_MOST_TEXT >> 30} GiB; use a part of it")
        if not layout.unread:
            layout.unread = [key for key in fields if not is_used(key)]
    for cells in layout.columns.values():
        cells.extend([""] * (len(layout.places) - len(cells)))
    return Sheet(source, layout)


def _need(reward: str, fields: dict[str, Raw]) -> None:
    """A log may omit the reward where it is 0 or where it is unknown, and the two differ."""
    if reward not in fields and same_name(reward) not in map(same_name, fields):
        raise ValueError(
            f"no field {reward!r}; write 0 for no reward and null for an unknown one, "
            "or name the field with --reward-column"
        )


def _add(layout: Layout, place: int | str, row: dict[str, str]) -> int:
    """Returns how many characters are new: cells that are equal share their text."""
    before, size = len(layout.places), 0
    layout.places.append(place)
    for name, cell in row.items():
        cells = layout.columns.setdefault(name, [])
        if len(cells) < before:
            cells.extend([""] * (before - len(cells)))
        cells.append(sys.intern(cell))
        if cells[-1] is cell:
            size += len(cell)
    return size


def records_in(path: Path) -> Iterator[Record] | None:
    """The objects of a JSON Lines file or of a JSON array. None if the file is neither."""
    with _opened(path) as file:
        start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    if b"\0" in start and "json" in path.name.lower():
        raise ArmstreamError(f"{path}: is not UTF-8 text")
    if re.match(rb"\[\s*[{\]]", start):
        return _items(path)
    if start.startswith(b"{") or {".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes)):
        return _lines(path)
    return None


def _lines(path: Path) -> Iterator[Record]:
    # Text mode knows every kind of line end, and Latin-1 gives the same bytes back.
    with _opened(path) as file, io.TextIOWrapper(file, "latin-1") as text:
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), start=1):
            if record := line.encode("latin-1").removeprefix(codecs.BOM_UTF8).strip():
                if record == b"{":
                    raise ValueError(f"line {number}: write one object a line, as `jq -c` does")
                if len(line) == _LONGEST_LINE:
                    raise ValueError(f"line {number}: longer than {_LONGEST_LINE:,} bytes")
                yield number, record


def _items(path: Path) -> Iterator[Record]:
    with _opened(path) as file:
        data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"is an array of over {MAX_BYTES >> 20} MiB; write one object a line")
        items = _read_array(data.removeprefix(codecs.BOM_UTF8))
    return ((f"item {number}", bytes(item)) for number, item in enumerate(items, start=1))


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise ArmstreamError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
