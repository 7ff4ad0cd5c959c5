"""A context whose id is open gets the first decision again, or the baseline during a pause."""

import msgspec

from armstream.decide.baseline import baseline
from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts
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
        if entry and entry.experiment.is_stopped and not decided:
            answer = _paused(entry, first, contexts.arms[row], now)
        value = msgspec.json.encode(_event(id, answer, window))
        out.spend(len(value))
        out.decisions.append((id.encode(), value))
        is_mixed = _choice(answer) != _choice(first) or (decided and _differs(decided, first))
        join.mark(window, id, "mixed" if is_mixed else "repeat", now, out)
    out.count("duplicates", "contexts", by=len(contexts.ids))
    out.count_fates(contexts.experiment, "duplicate", [it for it in contexts.records if it.source])


def _paused(
    entry: Entry, first: StoredDecision, offered: list[str] | None, now: int
) -> StoredDecision:
    served = baseline(entry, offered, now) or baseline(entry, first.arms, now)
    if served is None:
        return first
    return msgspec.structs.replace(
        first, **served._asdict(), probability=1.0, reason="paused", locked_until=None
    )


def _choice(it: StoredDecision | Decided) -> tuple[list[str], dict[str, float] | None]:
    return [place.arm for place in it.ranking] if it.ranking else [str(it.arm)], it.action


def _differs(decided: Decided, first: StoredDecision) -> bool:
    if first.action:
        return decided.action != first.action
    return _choice(decided)[0] != _choice(first)[0]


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
        item=stored.item,
        ranking=stored.ranking,
    )
    if stored.action:
        event.action, event.density = stored.action, stored.probability
    else:
        event.arm, event.probability = stored.arm, stored.probability
    return event
