"""Write the answers to contexts whose ids are open. `decide/repeats.py` says what each gets."""

import msgspec
from msgspec.structs import replace

from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts
from armstream.decide.repeats import answer_repeat, arms_of, is_mixed
from armstream.decide.values import with_values
from armstream.engine.ingest.logged import offer_of
from armstream.engine.join.rewards import Join
from armstream.engine.join.windows import Windows
from armstream.engine.outbox import Outbox
from armstream.formats.chunks import Chunk, StoredDecision
from armstream.formats.records import Refused
from armstream.formats.updates import OVERRULED
from armstream_schemas import Decision
from armstream_schemas.events import Decided


def answer_repeats(
    entry: Entry | None, contexts: Contexts, windows: Windows, join: Join, now: int, out: Outbox
) -> None:
    """Write each answer, and mark the decision if the application now has a second arm for it.

    There is no `entry` if the experiment was deleted. Only logged decisions come this far then.
    """
    pending, answered = windows.by_id[contexts.experiment], []
    # A chunk at a time, so that each is unpacked once.
    for row in sorted(range(contexts.count), key=lambda row: pending[contexts.ids[row]].key):
        id, record = contexts.ids[row], contexts.records[row]
        window = pending[id]
        _, stored = windows.find(window, id)
        answer = first = _as_repeat(id, stored, window.chunk)
        logged = contexts.decided[row] if contexts.decided else None
        if logged:
            answer = _answer_to_logged(first, logged, offer_of(logged, contexts.arms[row], entry))
        elif entry:
            try:
                answer = answer_repeat(entry, first, contexts.arms[row], now, stored.arms)
            except Refused as refusal:
                out.refuse(record, refusal)
                continue
        value = msgspec.json.encode(with_values(answer, entry.experiment.values if entry else {}))
        out.spend(len(value))
        out.decisions.append((id.encode(), value))
        join.mark_repeat(window, id, is_mixed(first, logged or answer), now, out)
        answered.append(record)
    out.count("duplicates", "contexts", by=len(answered))
    out.count_fates(
        contexts.experiment, "duplicate", [record for record in answered if record.source]
    )


def _answer_to_logged(first: Decision, logged: Decided, offered: list[str] | None) -> Decision:
    """Of two draws for one id, the first counts. Where it cannot, we record what was served."""
    is_on_offer = offered is None or set(offered).issuperset(arms_of(first))
    if is_on_offer and logged.reason not in OVERRULED:
        return first
    ranking = logged.ranking
    return replace(
        first,
        arm=next(iter(arms_of(logged)), None),
        probability=ranking[0].probability if ranking else logged.probability,
        action=logged.action,
        density=logged.density,
        ranking=ranking or None,
        reason=logged.reason or "policy",
        model=logged.model or 0,
        locked_until=None,
    )


def _as_repeat(id: str, stored: StoredDecision, chunk: Chunk) -> Decision:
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
