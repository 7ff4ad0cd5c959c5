"""What contexts offered: how many decisions had each set of arms, and a sample of whole offers.

A decision can only be regretted against an arm that was on offer. A set is keyed by its names as
a JSON list. Sets that there is no room for are counted together.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from zlib import crc32

import msgspec

from armstream.formats.updates import SampledOffer

MOST_OFFERS = 256
MOST_CHARS = 64_000
UNLISTED = ""
# One offer in so many is sampled. Those with features for their arms are many times as long.
_ONE_IN, _ONE_IN_WITH_FEATURES = 8, 32

_decode = msgspec.json.Decoder(frozenset[str]).decode


def count_offers(offers: Iterable[Sequence[str] | None]) -> dict[str, int]:
    """Count one batch. None stands for a context that left every arm open."""
    limited = list(filter(None, offers))
    if not limited:
        return {}
    distinct = Counter(map(frozenset, limited))
    if len(distinct) > MOST_OFFERS:
        return {UNLISTED: len(limited)}
    counts: dict[str, int] = {}
    add_offers(counts, {msgspec.json.encode(sorted(it)).decode(): n for it, n in distinct.items()})
    return counts


def sample_offers(
    ids: Sequence[str],
    arms: Sequence[list[str] | None],
    arm_features: Sequence[Mapping[str, Any] | None],
) -> list[SampledOffer]:
    """One offer of each run of rows, picked by the hash of an id. Empty if no context made one."""
    if not (any(arms) or any(arm_features)):
        return []
    offers, run = [], _ONE_IN_WITH_FEATURES if any(arm_features) else _ONE_IN
    for start in range(0, len(ids), run):
        stop = min(start + run, len(ids))
        row = start + crc32(ids[start].encode()) % (stop - start)
        given = (arm_features[row] if arm_features else None) or {}
        features = {arm: bytes(json) for arm, json in given.items()}
        offers.append(SampledOffer(start, stop, row, arms[row], features))
    return offers


def add_offers(counts: dict[str, int], more: Mapping[str, int]) -> None:
    chars = sum(map(len, counts)) if more else 0
    for key, count in more.items():
        if key not in counts:
            if len(counts) >= MOST_OFFERS or chars + len(key) > MOST_CHARS:
                key = UNLISTED
            chars += len(key)
        counts[key] = counts.get(key, 0) + count


def listed_offers(counts: Mapping[str, int]) -> list[tuple[frozenset[str], int]]:
    return [(_decode(key), count) for key, count in counts.items() if key != UNLISTED]
