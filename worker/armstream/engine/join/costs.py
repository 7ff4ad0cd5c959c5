"""Tell the learner of a limited metric as its events come, long before their windows close."""

from collections.abc import Collection

from armstream.engine.join.settling import settle
from armstream.engine.join.windows import Window, Windows
from armstream.engine.outbox import Outbox
from armstream.formats.state import StoredReward


def report_costs(
    windows: Windows, window: Window, reward: StoredReward, limited: Collection[str], out: Outbox
) -> None:
    """Call this just before the reward is joined."""
    if not (names := [name for name in limited if name in (reward.metrics or ())]):
        return
    chunk, (_, decision) = window.chunk, windows.find(window, reward.id)
    if decision.reason == "excluded":
        return
    made, earlier = chunk.time - decision.earlier, window.rewards.get(reward.id, ())
    before, after = (
        settle(events, made, chunk.terms)[-1] or {} for events in (earlier, (*earlier, reward))
    )
    for name in names:
        if change := (after.get(name) or 0.0) - (before.get(name) or 0.0):
            costs = out.costs(chunk.experiment, chunk.terms.lineage, name)
            costs.arms.append(decision.arm)
            costs.changes.append(change)
            costs.times.append(made)
