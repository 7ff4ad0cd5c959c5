"""What an id's shard tells the shards of its decisions' units."""

from collections import defaultdict

import numpy as np

from armstream.decide.columns import Decisions
from armstream.engine.outbox import Outbox
from armstream.formats.chunks import Chunk, StoredDecision
from armstream.formats.relay import Relayed
from armstream.formats.state import StoredReward
from armstream.formats.units import Candidates, Notice, hash_arms
from armstream_schemas import slot_of
from armstream_schemas.topics import slots_of


def send_candidates(key: str, chunk: Chunk, decisions: Decisions, out: Outbox) -> int:
    """Tell of a new window's decisions that have a unit. Returns how many shards were told."""
    both = zip(decisions.contexts.units, decisions.times, strict=True)
    in_order = sorted([(unit, time, row) for row, (unit, time) in enumerate(both) if unit])
    shards = slots_of([unit for unit, _, _ in in_order], out.slots)
    by_shard: defaultdict[int, list[tuple[str, int, int]]] = defaultdict(list)
    for shard, candidate in zip(shards, in_order, strict=True):
        by_shard[shard].append(candidate)
    heading = chunk.experiment, chunk.terms, out.slot, key, chunk.time, chunk.spread, chunk.closes
    for shard, own in by_shard.items():
        places = np.array([(row, chunk.time - time) for _, time, row in own], "<u2").tobytes()
        units = [unit for unit, _, _ in own]
        rankings = [decisions.rankings[row] for _, _, row in own] if decisions.rankings else []
        arm_hashes = b"".join(
            hash_arms([place.arm for place in ranking], chunk.terms.positions)
            for ranking in rankings
        )
        out.send(shard, Relayed(candidates=Candidates(*heading, units, places, arm_hashes)))
    return len(by_shard)


def send_notice(
    key: str, row: int, decision: StoredDecision, event: StoredReward, out: Outbox
) -> None:
    """Pass on an event that joined by id, since it may say whether the decision was shown."""
    if decision.unit:
        shard = slot_of(decision.unit.encode(), out.slots)
        out.send(shard, Relayed(notice=Notice(out.slot, key, row, event)))
