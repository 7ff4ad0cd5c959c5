"""Tell from a log what kind each of its features is. Every one that is left out gets a note."""

from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from armstream.csv.values import is_missing
from armstream.model.vectors import read_vector
from armstream.offline.logs.from_json import cell_of, read_object
from armstream.offline.logs.log import Log, quoted
from armstream_schemas import limits

_VALUES_INSPECTED = 20_000
_VECTORS_INSPECTED = 200
_LISTED_CATEGORIES = 32
_NUMERIC_SHARE = 0.9


class _Useless(Exception):
    """Why no model can learn from a feature."""


def infer_features(log: Log, only: Collection[str]) -> dict[str, Any]:
    """Declarations of the features named, or else of all that the log has."""
    values = _values(log)
    if only and (absent := set(only) - {name for name in values if values[name]}):
        raise log.error(f"no row has a value for the feature {quoted(absent)}")
    features, left_out = {}, defaultdict(list)
    for name in sorted(set(only) or values):
        try:
            features[name] = _declare(log, name, values[name])
        except _Useless as cause:
            left_out[str(cause)].append(name)
    log.notes += [f"left out features {why}: {quoted(names)}" for why, names in left_out.items()]
    if len(features) > limits.FEATURES:
        raise log.error(f"has over {limits.FEATURES} features; pick some with --feature")
    return features


def _values(log: Log) -> dict[str, Counter[bytes]]:
    """How many rows have each value of each feature, as JSON."""
    objects = list(Counter(row.features for row in log.rows).items())
    values: dict[str, Counter[bytes]] = defaultdict(Counter)
    # In a random order, so that a feature with too many values to count is sampled evenly.
    for at in np.random.default_rng(0).permutation(len(objects)):
        features, rows = objects[at]
        for name, value in read_object(features or b"{}").items():
            counts, text = values[name], bytes(value)
            if text != b"null" and len(counts) < _VALUES_INSPECTED:
                counts[text] += rows
    return values


def _declare(log: Log, name: str, values: Counter[bytes]) -> Any:
    if not 0 < len(name) <= limits.NAME_CHARS:
        raise _Useless(f"whose names do not have 1 to {limits.NAME_CHARS} characters")
    if length := _vector_length(values):
        return {"vector": length}
    scalars = Counter({it: rows for it, rows in values.items() if it[:1] not in b"[{"})
    if not scalars:
        raise _Useless("that hold lists or objects" if values else "that have no value")
    if len(scalars) < len(values):
        log.notes.append(f"lists and objects in the feature {name!r} count as missing")
    numbers = {it: number for it in scalars if (number := _number(it)) is not None}
    strays = [it for it in scalars if it not in numbers and not is_missing(_text(it))]
    numeric, other = (sum(scalars[it] for it in some) for some in (numbers, strays))
    if len(set(numbers.values())) > 1 and numeric >= _NUMERIC_SHARE * (numeric + other):
        if strays:
            shown = f"{_text(strays[0])!r:.40}"
            log.notes.append(f"in the feature {name!r}, {shown} and the like count as missing")
        return {"min": min(numbers.values()), "max": max(numbers.values())}
    return _categories(scalars, len(log.rows))


def _vector_length(values: Counter[bytes]) -> int:
    """The length of nearly all values, if they are lists of numbers that are not ids. Else 0."""
    lengths, inspected = Counter[int](), list(islice(values, _VECTORS_INSPECTED))
    for value in inspected:
        with suppress(ValueError):
            if (vector := read_vector(value)) and not all(map(float.is_integer, vector)):
                lengths[len(vector)] += 1
    for length, count in lengths.most_common(1):
        if count >= _NUMERIC_SHARE * len(inspected) and 1 < length <= limits.VECTOR_LENGTH:
            return length
    return 0


def _categories(values: Counter[bytes], rows: int) -> Any:
    categories = set(map(_text, values))
    # One value tells rows apart too, if some rows lack it.
    if len(categories) == 1 and values.total() == rows:
        raise _Useless("that are the same in every row")
    if len(categories) > max(values.total() / 2, _LISTED_CATEGORIES):
        raise _Useless("that look like ids, as their values hardly ever repeat")
    if len(categories) > _LISTED_CATEGORIES:
        return {"buckets": _LISTED_CATEGORIES}
    return sorted(categories)


def _text(value: bytes) -> str:
    return cell_of(msgspec.Raw(value))


def _number(value: bytes) -> float | None:
    """As the worker reads a feature, so "31" is 31."""
    try:
        number = msgspec.json.decode(value, type=float, strict=False)
    except ValueError:
        return None
    return number if abs(number) <= limits.REWARD_SIZE else None
