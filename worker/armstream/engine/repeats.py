"""A context whose id is open gets the first decision again, or the baseline during a pause."""

import msgspec

from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts
from armstream.decide.decide import baseline
from armstream.engine.join.rewards import Join
from armstream.engine.join.windows import Window, Windows
from armstream.engine.outbox import Outbox
from armstream.formats.chunks import StoredDecision
from armstream_schemas import Decision
from armstream_schemas.events import Decided


def answer_repeats(
    entry: Entry | None, contexts: Contexts, windows: Windows, join: Join, now: int, out: Outbox
) -> None:
    """Write each answer, and mark the decision if the application now has a second arm for it."""
    pending = windows.by_id[contexts.experiment]
    # A chunk at a time, so that each is unpacked once.
    for row, id in sorted(enumerate(contexts.ids), key=lambda it: pending[it[1]].key):
        window = pending[id]
        _, first = windows.find(window, id)
        answer, decided = first, contexts.decided[row] if contexts.decided else None
        if entry and entry.experiment.paused and not decided:
            answer = _paused(entry, first, contexts.arms[row], now)
        value = msgspec.json.encode(_event(id, answer, window))
        out.spend(len(value))
        out.decisions.append((id.encode(), value))
        is_mixed = (answer.arm, answer.action) != (first.arm, first.action)
        join.mark(
            window, id, "mixed" if is_mixed or _differs(decided, first) else "repeat", now, out
        )
    out.count("duplicates", "contexts", by=len(contexts.ids))


def _paused(
    entry: Entry, first: StoredDecision, offered: list[str] | None, now: int
) -> StoredDecision:
    served = baseline(entry, offered, now) or baseline(entry, first.arms, now)
    if served is None:
        return first
    arm, action = served
    return msgspec.structs.replace(
        first, arm=arm, action=action, probability=1.0, reason="paused", locked_until=None
    )


def _differs(decided: Decided | None, first: StoredDecision) -> bool:
    if decided is None:
        return False
    return decided.action != first.action if first.action else str(decided.arm) != first.arm


def _event(id: str, stored: StoredDecision, window: Window) -> Decision:
    chunk = window.chunk
    event = Decision(
        id=id,
        experiment=chunk.experiment,
        reason=stored.reason,
        epoch=chunk.terms.epoch,
        model=stored.model,
        time=chunk.time - stored.earlier,
        repeat=True,
        locked_until=stored.locked_until,
        meta=stored.meta,
    )
    if stored.action:
        event.action, event.density = stored.action, stored.probability
    else:
        event.arm, event.probability = stored.arm, stored.probability
    return event
