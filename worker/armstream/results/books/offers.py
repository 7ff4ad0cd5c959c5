"""How many decisions were made among each set of arms, where contexts limit them.

A decision can only be regretted against an arm that was on offer. A set is keyed by its names as
a JSON list. Sets that there is no room for are counted together.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec

MOST_OFFERS = 256
MOST_CHARS = 64_000
UNLISTED = ""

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
