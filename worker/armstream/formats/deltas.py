"""Bytes written as their difference from other bytes that the reader has."""

import zstandard

from armstream_schemas import ArmstreamError

# zstd's table must grow with the old bytes, or it forgets their start and finds nothing there.
_BYTES_AN_ENTRY = 8
_FEWEST_BITS = 10


def delta(old: bytes, new: bytes) -> bytes:
    """It is a zstd frame whose dictionary is `old`.

    >>> old = bytes(range(256)) * 100
    >>> change = delta(old, old + b"more")
    >>> len(change) < 100, with_delta(old, change) == old + b"more"
    (True, True)
    """
    settings = zstandard.ZstdCompressionParameters(
        window_log=max((len(old) + len(new)).bit_length(), _FEWEST_BITS),
        hash_log=max((len(old) // _BYTES_AN_ENTRY).bit_length(), _FEWEST_BITS),
        strategy=zstandard.STRATEGY_FAST,
        min_match=7,
        write_checksum=True,
    )
    compressor = zstandard.ZstdCompressor(dict_data=_dictionary(old), compression_params=settings)
    return compressor.compress(new)


def with_delta(old: bytes, change: bytes) -> bytes:
    """The new bytes. Raises ArmstreamError if the change is damaged, or was made for others."""
    try:
        return zstandard.ZstdDecompressor(_dictionary(old)).decompress(change)
    except (zstandard.ZstdError, MemoryError) as error:
        raise ArmstreamError(f"a stored change is damaged ({error})") from None


def _dictionary(data: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(data, zstandard.DICT_TYPE_RAWCONTENT)
