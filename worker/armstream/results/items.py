"""What an experiment with `per_item` knows of one item. Any thread may ask."""

import numpy as np
from msgspec import Struct

from armstream.decide.store import open_snapshot
from armstream.formats.snapshots import Snapshot
from armstream.model.offer_model import Offered, OfferModel
from armstream.policies.items.rows import Rows, item_keys
from armstream.policies.pooled_thompson import PooledThompson
from armstream_schemas import ArmstreamError, Experiment

_Z_95 = 1.96


class ItemArm(Struct):
    """Rewards are in the user's units, and clipped to the range."""

    name: str
    # Those that taught the policy. They fade under `half_life`, as does their mean.
    outcomes: float
    mean_reward: float | None
    # With what other items taught: the posterior's mean, and its 95% interval.
    estimate: float
    lower: float
    upper: float
    # That the policy draws it, if a context offers all of these arms that are eligible.
    probability: float


class ItemReport(Struct):
    item: str
    # When it last learned, in Unix ms.
    time: int
    arms: list[ItemArm]


def live_items(snapshot: Snapshot | None) -> int | None:
    """None if they do not fit in the client's `model_bytes`."""
    if snapshot is None:
        return 0
    return None if snapshot.items is None else len(snapshot.items)


def look_up(
    experiment: Experiment, snapshot: Snapshot | None, item: str, now: int
) -> ItemReport | None:
    """None for an item that has learned nothing, or was forgotten. Raises ArmstreamError."""
    if not experiment.per_item:
        raise ArmstreamError("the experiment has no items: it lacks per_item")
    model = open_snapshot(experiment, snapshot)
    if not (isinstance(model, OfferModel) and isinstance(policy := model.policy, PooledThompson)):
        raise ArmstreamError(f"the policy {experiment.policy_name} keeps no row for an item")
    # A command's argument may hold bytes that are not UTF-8.
    item = item.encode(errors="replace").decode()
    rows = Rows.read(policy.items.get(item_keys([item])))
    names = experiment.arm_names or sorted(filter(None, rows.names()))
    if not (len(rows.cells) and names):
        return None

    arms, wins, losses = policy.beliefs([item], [tuple(names)], now)
    # The log of a Beta's odds is nearly normal.
    odds = np.log(wins / losses) + _Z_95 * np.sqrt(1 / wins + 1 / losses) * np.array([[-1], [1]])
    means = arms.totals / np.where(arms.counts > 0, arms.counts, np.nan)
    low, high = experiment.reward.bounds
    scaled = np.array([means, wins / (wins + losses), *(0.5 + 0.5 * np.tanh(odds / 2))])
    chances = _chances(model, experiment, item, names, now)
    columns = names, arms.counts.tolist(), *(low + (high - low) * scaled).tolist()
    report = [
        ItemArm(name, count, mean if count else None, estimate, lower, upper, chances.get(name, 0))
        for name, count, mean, estimate, lower, upper in zip(*columns, strict=True)
    ]
    return ItemReport(item, int(rows.heads["time"][0]), report)


def _chances(
    model: OfferModel, experiment: Experiment, item: str, names: list[str], now: int
) -> dict[str, float]:
    over = experiment.out_of_date(now)
    if not (eligible := [name for name in names if name not in over]):
        return {}
    [chances] = model.probabilities(model.encode([None], now)[0], Offered([eligible], [item]), now)
    return dict(zip(eligible, chances, strict=True))
