"""Between a batch of decisions and the chunks that it is stored or relayed in."""

from collections.abc import Iterator
from typing import Any

from armstream.decide.columns import Contexts, Decisions
from armstream.formats.chunks import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    Chunk,
    Terms,
    columns_json,
    compressed,
)
from armstream.formats.records import Record

MINUTE_MS = 60_000
# A decision that reached us late stays open for as long again, up to this, because whatever
# delayed it may still be delaying its rewards.
_LONGEST_EXTENSION_MS = 30_000


def to_chunks(decisions: Decisions, now: int) -> Iterator[tuple[Chunk, Decisions]]:
    """Cut into chunks that each fit a Kafka record, and give each with its part of the batch."""
    contexts, times = decisions.contexts, decisions.times
    count = len(times)
    if count > CHUNK_ROWS:
        yield from _in_parts(decisions, CHUNK_ROWS, now)
    elif count:
        first, last = min(times), max(times)
        asked = [record.timestamp for record in contexts.records]
        stored = columns_json(_columns(decisions, asked, first, last))
        # A ranking's outcome takes more room than its decision.
        size = len(stored) * (2 if decisions.rankings else 1) + decisions.encoded.nbytes
        size += count * metric_bytes(decisions.terms)
        if count > 1 and size > CHUNK_BYTES:
            yield from _in_parts(decisions, max(count // (size // CHUNK_BYTES + 1), 1), now)
            return
        chunk = Chunk(
            contexts.experiment,
            decisions.terms,
            last,
            contexts.ids,
            compressed(stored),
            decisions.encoded.tobytes(),
            size=len(stored),
            asked=min(max(asked), last),
            spread=last - first,
            open_until=now + min(now - first, _LONGEST_EXTENSION_MS) if first < now else 0,
        )
        yield chunk, decisions


def metric_bytes(terms: Terms) -> int:
    """The most that one outcome's metrics add to the learner's update."""
    return 8 * len(terms.metrics) * (terms.positions + 1)


def from_chunk(chunk: Chunk, records: list[Record]) -> Decisions:
    """The decisions that a unit's shard has relayed, with the records of their contexts."""
    stored: Any = chunk.columns()
    contexts = Contexts(
        chunk.experiment,
        chunk.ids,
        stored.features,
        stored.offers,
        stored.units,
        stored.metas,
        stored.items,
        stored.arm_features,
        records=records,
        by_unit=True,
    )
    return Decisions(
        contexts,
        chunk.terms,
        [chunk.time] * len(chunk.ids),
        stored.arms,
        stored.probabilities,
        stored.reasons,
        stored.models,
        stored.actions,
        stored.locked_until,
        chunk.features(),
        rankings=list(filter(None, stored.rankings)),
    )


def _in_parts(decisions: Decisions, rows: int, now: int) -> Iterator[tuple[Chunk, Decisions]]:
    for start in range(0, len(decisions.times), rows):
        yield from to_chunks(decisions.pick(slice(start, start + rows)), now)


def _columns(decisions: Decisions, asked: list[int], first: int, last: int) -> list[list[Any]]:
    """The fields of `StoredColumns`, in order. One that is empty has its default in every row."""
    waited = []
    if last - min(asked) >= MINUTE_MS:
        waited = [(last - time) // MINUTE_MS if time < last else 0 for time in asked]
    return [
        decisions.arms,
        decisions.probabilities,
        decisions.models,
        decisions.contexts.features,
        decisions.contexts.metas,
        decisions.contexts.units,
        decisions.contexts.arms,
        decisions.reasons,
        decisions.actions,
        decisions.locked_until,
        waited,
        [] if first == last else [last - time for time in decisions.times],
        decisions.contexts.items,
        decisions.contexts.arm_features,
        decisions.rankings,
    ]
