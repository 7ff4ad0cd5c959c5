"""What an id's shard tells the shards of its decisions' units."""

from collections import defaultdict

import numpy as np

from armstream.decide.columns import Decisions
from armstream.engine.outbox import Outbox
from armstream.formats.chunks import Chunk, StoredDecision
from armstream.formats.relay import Relayed
from armstream.formats.state import StoredReward
from armstream.formats.units import Notice, Sightings, hash_arms
from armstream_schemas import slot_of
from armstream_schemas.topics import slots_of


def sight(key: str, chunk: Chunk, decisions: Decisions, out: Outbox) -> int:
    """Tell of a new window's decisions that have a unit. Returns how many shards were told."""
    both = zip(decisions.contexts.units, decisions.times, strict=True)
    seen = sorted([(unit, time, row) for row, (unit, time) in enumerate(both) if unit])
    by_shard: defaultdict[int, list[tuple[str, int, int]]] = defaultdict(list)
    for shard, it in zip(slots_of([unit for unit, _, _ in seen], out.slots), seen, strict=True):
        by_shard[shard].append(it)
    heading = chunk.experiment, chunk.terms, out.slot, key, chunk.time, chunk.spread, chunk.closes
    for shard, its in by_shard.items():
        places = np.array([(row, chunk.time - time) for _, time, row in its], "<u2").tobytes()
        units = [unit for unit, _, _ in its]
        rankings = [decisions.rankings[row] for _, _, row in its] if decisions.rankings else []
        arm_hashes = b"".join(
            hash_arms([place.arm for place in ranking], chunk.terms.positions)
            for ranking in rankings
        )
        out.send(shard, Relayed(sightings=Sightings(*heading, units, places, arm_hashes)))
    return len(by_shard)


def notify(key: str, row: int, decision: StoredDecision, event: StoredReward, out: Outbox) -> None:
    """Pass on an event that joined by id."""
    if decision.unit:
        shard = slot_of(decision.unit.encode(), out.slots)
        out.send(shard, Relayed(notice=Notice(out.slot, key, row, event)))
