"""What an experiment would do with a context. Nothing is drawn, logged or learned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from armstream.decide.baseline import baseline, stop_reason
from armstream.decide.catalog import Entry
from armstream.decide.checks import undecidable
from armstream.decide.columns import Contexts
from armstream.decide.reading import read_context
from armstream.decide.store import open_snapshot
from armstream.formats.records import Refused
from armstream.formats.snapshots import Snapshot
from armstream.model import Offers
from armstream.results.figures import action_to_show


class Prospect(NamedTuple):
    """An arm, or the best action, which has no probability. In a ranking, at the first position."""

    arm: str | dict[str, float]
    probability: float | None
    reward: float


def try_context(
    entry: Entry, snapshot: Snapshot | None, context: Mapping[str, Any], now: int
) -> list[Prospect]:
    """The likeliest arm first, for a unit outside the holdout. Raises Refused or ArmstreamError."""
    it = read_context(msgspec.json.encode({**context, "id": "trial", "experiment": entry.name}))
    contexts = Contexts.of([it])
    for refusal in undecidable(entry, contexts, now).values():
        raise Refused(refusal.reason, refusal.detail)
    experiment = entry.experiment
    model, (low, high) = open_snapshot(experiment, snapshot), experiment.reward.bounds
    x, _ = model.encode(contexts.features, now)
    stopped = stop_reason(experiment)
    served = baseline(entry, it.arms, now, stopped) if stopped else None
    [arms] = entry.eligible(contexts.arms, now)
    if experiment.actions:
        fixed = served and served.action
        actions = np.array([list(fixed.values())]) if fixed else model.best_actions(x)
        action = fixed or action_to_show(actions[0].tolist(), experiment.actions)
        return [
            Prospect(action, None, low + (high - low) * model.predict_actions(x, actions).item())
        ]
    offers = Offers(x, [arms], contexts.items, contexts.arm_features)
    [chances], [means] = model.probabilities(offers, now).tolist(), model.predict(offers, now)
    if served:
        chances = [float(arm == served.arm) for arm in arms]
    rewards = (low + (high - low) * np.clip(means, 0, 1)).tolist()
    prospects = map(Prospect, arms, chances, rewards)
    return sorted(prospects, key=lambda it: (-(it.probability or 0), -it.reward))
