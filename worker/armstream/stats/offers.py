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
    counts: dict[str, int] = {}
    if limited := list(filter(None, offers)):
        for arms, count in Counter(map(frozenset, limited)).items():
            has_room = len(counts) < MOST_OFFERS
            _add(
                counts, msgspec.json.encode(sorted(arms)).decode() if has_room else UNLISTED, count
            )
    return counts


def add_offers(counts: dict[str, int], more: Mapping[str, int]) -> None:
    for key, count in more.items():
        _add(counts, key, count)


def listed_offers(counts: Mapping[str, int]) -> list[tuple[frozenset[str], int]]:
    return [(_decode(key), count) for key, count in counts.items() if key != UNLISTED]


def _add(counts: dict[str, int], key: str, count: int) -> None:
    if key not in counts and (
        len(counts) >= MOST_OFFERS or sum(map(len, counts)) + len(key) > MOST_CHARS
    ):
        key = UNLISTED
    counts[key] = counts.get(key, 0) + count
