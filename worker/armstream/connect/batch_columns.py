"""Read the keys and values of many records at once, which kafka-python does ten times slower.

The layout of a record is at https://kafka.apache.org/documentation/#record.
"""

import numpy as np
from kafka.record.util import decode_varint
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
_Numbers = NDArray[np.int64]


def keys_and_values(records: bytes) -> tuple[list[bytes], list[bytes | None]]:
    """`records` is the bodies of some batches, one after another. A null key is read as empty."""
    starts, place, end = [], 0, len(records)
    while place < end:
        low, high = records[place], records[place + 1]
        if high < 0x80 <= low:
            # Most lengths take two bytes, and a call for each would double the time.
            length, place = (high << 6) + (low >> 1) - 0x40, place + 2
        else:
            length, place = decode_varint(records, place)
        starts.append(place)
        place += abs(length)
    data = np.frombuffer(records, np.uint8)
    # The attributes take one byte. The timestamp and the offset follow, and are not needed.
    places = np.array(starts, np.int64) + 1
    for _ in range(2):
        _, places = _varints(data, places)
    key_sizes, key_starts = _varints(data, places)
    key_ends = key_starts + np.maximum(key_sizes, 0)
    value_sizes, value_starts = _varints(data, key_ends)
    keys = zip(key_starts.tolist(), key_ends.tolist(), strict=True)
    values = zip(value_starts.tolist(), (value_starts + value_sizes).tolist(), strict=True)
    return (
        [records[start:end] for start, end in keys],
        [records[start:end] if start <= end else None for start, end in values],
    )


def _varints(data: _Bytes, places: _Numbers) -> tuple[_Numbers, _Numbers]:
    """The zigzag varint at each place, and the place after it."""
    values, is_open, shift = np.zeros_like(places), np.ones(len(places), bool), 0
    while is_open.any():
        digits = data[places].astype(np.int64) * is_open
        values |= (digits & 0x7F) << shift
        places, shift, is_open = places + is_open, shift + 7, digits > 0x7F
    return (values >> 1) ^ -(values & 1), places
