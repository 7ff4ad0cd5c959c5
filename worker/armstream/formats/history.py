"""Warm start: rows of a log, which `armstream warm-start` sends to a learner through `updates`."""

import numpy as np
from msgspec import Struct

from armstream.model.model import Model
from armstream.stats.ledger import Ledger, Stretch
from armstream_schemas import Experiment


class History(Struct, omit_defaults=True, tag=True):
    """One part of a log. Like an Update, it is used only by the same `lineage`.

    It is taught only if the ledger has been taught exactly `before`, and leaves it at `after`. So
    a part that is sent twice, or by two commands at once, counts once.
    """

    experiment: str
    lineage: str
    before: list[Stretch]
    after: list[Stretch]
    arms: list[str]
    # Scaled to [0, 1].
    rewards: list[float]
    times: list[int]
    # Encoded features and actions in the user's units: float32, row by row.
    features: bytes = b""
    actions: bytes = b""


def teach(history: History, model: Model, ledger: Ledger, experiment: Experiment) -> None:
    if history.before != ledger.taught:
        return
    ledger.taught = history.after
    rows = len(history.arms)
    if not rows:
        return
    actions = np.frombuffer(history.actions, np.float32).reshape(rows, -1).astype(np.float64)
    model.taught(
        history.arms,
        np.frombuffer(history.features, np.float32).reshape(rows, model.width),
        np.array(history.rewards),
        history.times,
        actions=actions if history.actions else None,
    )
    ledger.recall(history.arms, history.rewards, history.times, experiment)
