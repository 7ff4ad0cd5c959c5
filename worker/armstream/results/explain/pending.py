"""Decisions and rewards as a slot's `state` keeps them while their window is open."""

from collections.abc import Iterator

from armstream.formats.chunks import Chunk
from armstream.formats.state import StoredReward
from armstream.results.explain.findings import Event, Explained, Position


def pending_in(chunk: Chunk, id: str | None, unit: str | None) -> Iterator[Explained]:
    """The chunk's decisions that have the id, or else the unit."""
    if id is not None and id not in chunk.ids:
        return
    for own, it in zip(chunk.ids, chunk.decisions(), strict=True):
        if own != id if id is not None else it.unit != unit:
            continue
        time = chunk.time - it.earlier
        yield Explained(
            id=own,
            time=time,
            epoch=chunk.terms.epoch,
            model=it.model,
            reason=it.reason,
            arm=None if it.action else it.arm,
            probability=None if it.action else it.probability,
            action=it.action,
            density=it.probability if it.action else None,
            ranking=(it.ranking and [Position(at.arm, at.probability) for at in it.ranking])
            or None,
            unit=it.unit,
            item=it.item,
            features=it.features,
            arms=it.arms,
            arm_features=it.arm_features,
            window="open",
            window_ends=time + chunk.terms.window_ms,
            joined=[],
        )


def add_joined(decision: Explained, it: StoredReward) -> None:
    if it.mark == "mixed":
        decision.mixed = True
    elif it.mark != "repeat" and decision.joined is not None:
        event = Event(time=it.time, arm=it.arm, reward=it.reward, reward_id=it.reward_id)
        event.shown, event.fallback = it.shown, it.mark == "fallback" or None
        event.metrics = it.metrics
        decision.joined.append(event)
