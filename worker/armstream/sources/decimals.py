"""Decimals as Avro, Kafka Connect and Confluent's Protobuf all write them."""

import math

_MOST_BYTES = 64
_MOST_SCALE = 128


def from_unscaled(digits: bytes, scale: int) -> int | float:
    """With no fraction it is an exact integer, since databases often keep ids as decimals.

    >>> from_unscaled(bytes([0x17, 0x3E]), 2), from_unscaled(bytes([0xFF]), 0)
    (59.5, -1)
    """
    if len(digits) > _MOST_BYTES or abs(scale) > _MOST_SCALE:
        return math.nan
    unscaled, power = int.from_bytes(digits, signed=True), int(10 ** abs(scale))
    if scale <= 0:
        return unscaled * power
    return unscaled / power if unscaled % power else unscaled // power
