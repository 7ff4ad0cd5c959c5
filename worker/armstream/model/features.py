"""From the JSON features of a context or an arm to a row of float32."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from armstream.model.vectors import encode_vectors, read_vector
from armstream.policies.arrays import Encoded, Indices, Mask, all_true
from armstream_schemas import Experiment
from armstream_schemas.categories import category_codes, first_count
from armstream_schemas.experiment import Features
from armstream_schemas.experiment_parts import encoded
from armstream_schemas.times import duration_ms

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_CATEGORY = str | int | float | bool | None
_read_object = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode
_read_scalar = msgspec.json.Decoder(_CATEGORY).decode


class Encoder:
    """A number becomes its place in its range, a category its code, and a cycle its phase.

    A vector becomes up to `vector_width` numbers. What is missing or unreadable becomes NaN.
    """

    def __init__(self, features: Features, vector_width: int = 1) -> None:
        layout = encoded(features, vector_width)
        self.width = len(layout)
        # Each vector's length, and its columns.
        self._vectors: dict[str, tuple[int, list[int]]] = {}
        self._cycles: list[tuple[int, int]] = []
        self._coders: list[tuple[int, str, Callable[[Any], float]]] = []
        numbers: dict[str, tuple[int, float, float]] = {}
        for column, (name, feature) in enumerate(layout):
            if isinstance(feature, list):
                self._coders.append((column, name, _Categories(feature).__getitem__))
            elif feature.buckets:
                self._coders.append((column, name, _hasher(feature.buckets)))
            elif feature.vector:
                self._vectors.setdefault(name, (feature.vector, []))[1].append(column)
            elif feature.cycle:
                self._cycles.append((column, duration_ms(feature.cycle)))
            else:
                numbers[name] = (column, feature.min or 0.0, feature.max or 0.0)
        self._numbers = [column for column, _, _ in numbers.values()]
        self._number_columns = _as_index(self._numbers)
        self._low = np.array([[low for _, low, _ in numbers.values()]], float)
        self._high = np.array([[high for _, _, high in numbers.values()]], float)
        self._span = self._high - self._low
        self._names = (*numbers, *(name for _, name, _ in self._coders))
        self._decode = _rows_decoder(self._names, len(numbers)).decode

    def encode(self, features: Sequence[Any], times: Sequence[int] | int) -> tuple[Encoded, int]:
        """Return a row for each JSON object, and the count of values that could not be read."""
        if not self.width:
            return _no_columns(len(features)), 0
        x = np.empty((len(features), self.width), np.float32)
        for column, period in self._cycles:
            x[:, column] = np.asarray(times) % period / period
        bad_vectors = self._encode_vectors(features, x) if self._vectors else 0
        if not self._names or not features:
            return x, bad_vectors
        values, unreadable = self._read(features)
        step, numbers = len(self._names), len(self._numbers)
        # Taking the categories out, from the last, leaves the numbers.
        for column, _, code in reversed(self._coders):
            x[:, column] = list(map(code, values[step - 1 :: step]))
            del values[step - 1 :: step]
            step -= 1
        if numbers:
            given = np.fromiter(values, float, len(values)).reshape(-1, numbers)
            if not all_true(is_finite := np.isfinite(given)):
                unreadable += int(np.count_nonzero(~is_finite)) - values.count(None)
                given[np.isinf(given)] = np.nan
            given = np.minimum(np.maximum(given, self._low), self._high)
            x[:, self._number_columns] = (given - self._low) / self._span
        return x, unreadable + bad_vectors

    def _encode_vectors(self, features: Sequence[Any], x: Encoded) -> int:
        """Fill their columns, and count the values that are no list of the declared length."""
        objects: list[dict[str, msgspec.Raw]] = [{}] * len(features)
        for row, item in enumerate(features):
            with suppress(*_UNREADABLE):
                objects[row] = _read_object(item or b"{}") or {}
        unreadable = 0
        for name, (length, columns) in self._vectors.items():
            vectors = np.full((len(features), length), np.nan)
            for row, given in enumerate(objects):
                try:
                    vector = read_vector(given.get(name, b"null"))
                except _UNREADABLE:
                    vector = []
                if vector and len(vector) == length:
                    vectors[row] = vector
                else:
                    unreadable += vector is not None
            x[:, columns[0] : columns[-1] + 1] = encode_vectors(vectors, len(columns))
        return unreadable

    def _read(self, features: Sequence[Any]) -> tuple[list[Any], int]:
        """All values, row after row: typed decoding of the whole batch, else of each row."""
        try:
            rows = self._decode(b"[%b]" % b",".join([item or b"{}" for item in features]))
        except _UNREADABLE:
            rows = []
        if len(rows) == len(features):
            return list(chain.from_iterable(map(astuple, rows))), 0
        values: list[Any] = []
        unreadable = 0
        for item in features:
            try:
                (row,) = self._decode(b"[%b]" % bytes(item or b"{}"))
                values += astuple(row)
            except (*_UNREADABLE, ValueError):
                row, failures = self._read_leniently(item or b"{}")
                values += row
                unreadable += failures
        return values, unreadable

    def _read_leniently(self, item: bytes) -> tuple[tuple[Any, ...], int]:
        values: list[Any] = [None] * len(self._names)
        try:
            given = _read_object(item) or {}
        except _UNREADABLE:
            return tuple(values), 1
        failures = 0
        for i, name in enumerate(self._names):
            try:
                value = _read_scalar(given.get(name, b"null"))
                values[i] = float(value) if value is not None and i < len(self._numbers) else value
            except (*_UNREADABLE, ValueError, OverflowError):
                failures += 1
        return tuple(values), failures


class ArmEncoder:
    """Encodes the features of arms: those that a context gives, or else the declared ones."""

    def __init__(self, experiment: Experiment) -> None:
        self.width = len(experiment.encoded_arm_features)
        if self.width:
            self._encoder, declared = (
                Encoder(experiment.coded("arm_features"), experiment.vector_width),
                experiment.declared_arm_features,
            )
            self._declared = {arm: msgspec.json.encode(own) for arm, own in declared.items()}
            # The last row is for an arm that declares none.
            self._declared_x, _ = self._encoder.encode([*self._declared.values(), None], 0)
            self._declared_rows = {arm: row for row, arm in enumerate(declared)}

    def encode(
        self, arms: Sequence[Any], given: Sequence[Mapping[str, Any] | None], real: Mask
    ) -> tuple[Encoded, int]:
        """For a list of arms in each row of `real`. Also returns the count of unreadable values."""
        shape = (*real.shape, self.width)
        if not self.width:
            return np.empty(shape, np.float32), 0
        if any(given):
            declared = self._declared
            objects = chain.from_iterable(
                map((own or declared).get, names, *[map(declared.get, names)] if declared else ())
                for names, own in zip(arms, given, strict=True)
            )
            encoded, unreadable = self._encoder.encode(list(objects), 0)
        else:
            places = map(self._declared_rows.get, chain.from_iterable(arms), repeat(-1))
            encoded, unreadable = self._declared_x.take(list(places), axis=0), 0
        if len(encoded) == real.size:
            return encoded.reshape(shape), unreadable
        arm_x = np.full(shape, np.nan, np.float32)
        arm_x[real] = encoded
        return arm_x, unreadable


def _as_index(columns: list[int]) -> slice | Indices:
    """Columns that lie side by side become a slice, which numpy fills several times quicker."""
    if columns and columns[-1] - columns[0] == len(columns) - 1:
        return slice(columns[0], columns[-1] + 1)
    return np.array(columns, np.intp)


@lru_cache(maxsize=16)
def _no_columns(rows: int) -> Encoded:
    return np.empty((rows, 0), np.float32)


# Every snapshot gets a new Encoder. A class for each is slow to make, and is seldom collected.
@lru_cache(maxsize=4096)
def _rows_decoder(names: tuple[str, ...], numbers: int) -> msgspec.json.Decoder[Any]:
    """Reads a list of objects whose first `numbers` features are numbers."""
    kinds = [float | None] * numbers + [_CATEGORY] * (len(names) - numbers)
    fields: Any = [(f"f{i}", kind, None) for i, kind in enumerate(kinds)]
    rename = {f"f{i}": name for i, name in enumerate(names)}
    try:
        row: Any = msgspec.defstruct("Features", fields, rename=rename, gc=False)
    except ValueError:
        # No Struct field can have a quote in its name. Match no object, so all read leniently.
        row = int
    return msgspec.json.Decoder(list[row], strict=False)


class _Categories(dict[Any, float]):
    """Each category's code. It finds "3" or "true" also when that is sent as 3 or true."""

    def __init__(self, categories: list[str | int]) -> None:
        super().__init__({None: math.nan})
        self._other = first_count(categories)
        for code, category in zip(category_codes(categories), map(str, categories), strict=True):
            self[category] = code
            with suppress(*_UNREADABLE):
                if not isinstance(value := _read_scalar(category.lower()), str):
                    self.setdefault(value, code)

    def __missing__(self, value: Any) -> float:
        return self._other


def _hasher(buckets: int) -> Callable[[Any], float]:
    def bucket(value: Any) -> float:
        if value is None:
            return math.nan
        text = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
        return zlib.crc32(text) % buckets

    return bucket
