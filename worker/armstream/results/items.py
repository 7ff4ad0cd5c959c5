"""What an experiment with `per_item` knows of one item. Any thread may ask."""

import numpy as np
from msgspec import Struct

from armstream.decide.baseline import baseline, stop_reason
from armstream.decide.catalog import Entry
from armstream.decide.store import open_snapshot
from armstream.formats.snapshots import Snapshot
from armstream.model import Model, Offers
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
    # That it is served, if a context offers all of these arms that are eligible, in this order.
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


def arms_of(experiment: Experiment, snapshot: Snapshot | None, item: str) -> list[str] | None:
    """The arms that an item has learned of and has kept the names of. None if it is not known."""
    rows = open_snapshot(experiment, snapshot).pool.rows_of([item])
    return list(filter(None, rows.names())) if len(rows.cells) else None


def look_up(
    experiment: Experiment, snapshot: Snapshot | None, item: str, now: int
) -> ItemReport | None:
    """None for an item that has learned nothing, or was forgotten. Raises ArmstreamError."""
    model = open_snapshot(experiment, snapshot)
    if not experiment.per_item:
        raise ArmstreamError("the experiment has no items: it lacks per_item")
    # A command's argument may hold bytes that are not UTF-8.
    item = item.encode(errors="replace").decode()
    rows = model.pool.rows_of([item])
    names = experiment.arm_names or sorted(filter(None, rows.names()))
    if not (len(rows.cells) and names):
        return None

    offers = Offers(model.encode([None], now)[0], [names], [item])
    _, evidence, [wins], [losses] = model.pool.beliefs(model.menu_of(offers), now)
    [counts], [totals] = evidence.outcomes, evidence.total
    # The log of a Beta's odds is nearly normal.
    odds = np.log(wins / losses) + _Z_95 * np.sqrt(1 / wins + 1 / losses) * np.array([[-1], [1]])
    means = totals / np.where(counts > 0, counts, np.nan)
    low, high = experiment.reward.bounds
    scaled = np.array([means, wins / (wins + losses), *(0.5 + 0.5 * np.tanh(odds / 2))])
    chances = _chances(model, offers, names, now)
    columns = names, counts.tolist(), *(low + (high - low) * scaled).tolist()
    report = [
        ItemArm(name, count, mean if count else None, estimate, lower, upper, chances.get(name, 0))
        for name, count, mean, estimate, lower, upper in zip(*columns, strict=True)
    ]
    return ItemReport(item, int(rows.heads["time"][0]), report)


def _chances(model: Model, offers: Offers, names: list[str], now: int) -> dict[str, float]:
    if stopped := stop_reason(model.experiment):
        served = baseline(Entry.of("", model.experiment), names, now, stopped)
        return {served.arm: 1.0} if served else {}
    if model.experiment.out_of_date(now).issuperset(names):
        return {}
    return dict(zip(names, model.probabilities(offers, now)[0].tolist(), strict=True))
