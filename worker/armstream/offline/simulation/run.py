"""One run of one policy in one world, with the worker's `decide()` and locks, on a fake clock."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, zip_longest
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.decide import decide
from armstream.engine.changelog import Changelog
from armstream.engine.locks import Locks
from armstream.model import Model
from armstream.offline.simulation.delays import Delays, Timing, actions_of
from armstream.policies.arrays import Floats
from armstream_producers import worlds
from armstream_producers.worlds import START_MS, World
from armstream_producers.worlds.base import Chosen
from armstream_schemas.experiment import Experiment, Metric
from armstream_schemas.spend import period_start

NAME = "simulated"
CURVE_POINTS = 200
# Unless told otherwise a batch is 1% of the rounds so far, which adds next to no regret.
_BATCH_SHARE, _LARGEST_BATCH = 100, 50

# By unit and item.
_LastArms = dict[tuple[str, str | None], str]


@dataclass(frozen=True)
class Run:
    """What one run came to."""

    curve: Floats  # Cumulative pseudo-regret after each of `marks(rounds)`.
    reward: float
    pulls: Counter[str]  # Of a ranking, the first position.
    metrics: dict[str, float]  # The total of each of the world's metrics.
    limits: dict[str, float]  # Each limited one's total, as a share of what was allowed.

    @property
    def regret(self) -> float:
        return float(self.curve[-1])


def marks(rounds: int) -> NDArray[np.int64]:
    return np.linspace(0, rounds, CURVE_POINTS + 1).round().astype(np.int64)


def run(
    world: World,
    experiment: Experiment,
    timing: Timing,
    seed: int,
    *,
    blind: bool = False,
    advance: Callable[[int], None] = lambda rounds: None,
) -> Run:
    """Play a resolved experiment. With `blind`, contexts do not say which declared arms sleep."""
    model, rng = Model(experiment), np.random.default_rng([seed, 3])
    entry, delays = Entry.of(NAME, experiment), Delays(model, experiment, timing, world.round_ms)
    locks, last_arms = _locks(entry), _LastArms()
    at, curve = marks(timing.rounds), np.zeros(CURVE_POINTS + 1)
    regret, reward, pulls = 0.0, 0.0, Counter[str]()
    metrics: dict[str, float] = {}
    for start, end in _batches(timing, experiment, world.round_ms):
        numbers, now = np.arange(start, end), START_MS + start * world.round_ms
        delays.advance_to(start)

        given = world.contexts(seed, numbers)
        contexts = as_batch(entry, given, len(numbers))
        if blind and not experiment.any_arms:
            contexts.arms = [None] * len(numbers)
        if experiment.holdout or experiment.rollout < 1:
            contexts.ids = [f"{seed}-{number}" for number in range(start, end)]
        decisions = decide(entry, contexts, model, now, rng)
        if entry.lock_ms:
            locks.release(now)
            locks.apply(entry, decisions, model, now, rng)

        switched = _switched(world, given, decisions, last_arms)
        feedback = world.play(seed, numbers, chosen_in(decisions), switched)
        delays.open(start, decisions, feedback)
        takes_part = np.array([reason != "excluded" for reason in decisions.reasons])
        pulls.update(compress(decisions.arms, takes_part))
        for name, values in feedback.metrics.items():
            metrics[name] = metrics.get(name, 0.0) + float(values[takes_part].sum())

        so_far = regret + np.cumsum((feedback.best_mean - feedback.mean) * takes_part)
        reached = (start < at) & (at <= end)
        curve[reached] = so_far[at[reached] - start - 1]
        regret, reward = so_far[-1], reward + float(feedback.reward[takes_part].sum())
        advance(end - start)
    last = START_MS + (timing.rounds - 1) * world.round_ms
    limits = {
        name: metrics.get(name, 0.0) / _allowed(metric, pulls.total(), last)
        for name, metric in experiment.limited.items()
    }
    return Run(curve, reward, pulls, metrics, limits)


def _allowed(metric: Metric, decisions: int, last: int) -> float:
    """What a limit allows a run whose last round is at that time. A begun period counts whole."""
    times = max(decisions, 1)
    if period := metric.period_ms:
        times = (last - period_start(START_MS, period)) // period + 1
    return times * (metric.at_most or 0.0)


def as_batch(entry: Entry, given: worlds.Contexts, count: int) -> Contexts:
    """A world's contexts, for `decide`. With no units, all are for the same one."""
    blank: list[Any] = [None] * count
    features: list[Any] = blank
    if given.features and entry.experiment.features:
        features = list(map(msgspec.json.encode, given.features))
    ids = [""] * count
    contexts = Contexts(
        entry.name, ids, features, [*(given.arms or blank)], [*(given.units or ids)], blank
    )
    contexts.items = [*(given.items or ())]
    if given.arm_features and entry.experiment.arm_features:
        # Rounds with the same offer mostly share one dict, which is then encoded once.
        distinct = {id(offer): offer for offer in given.arm_features}
        encoded = {key: _encode_each(offer) for key, offer in distinct.items()}
        contexts.arm_features = [encoded[id(offer)] for offer in given.arm_features]
    return contexts


def _encode_each(offer: dict[str, Any]) -> dict[str, msgspec.Raw]:
    return {arm: msgspec.Raw(msgspec.json.encode(features)) for arm, features in offer.items()}


def _batches(timing: Timing, experiment: Experiment, round_ms: int) -> Iterator[tuple[int, int]]:
    """A batch has one time, so it also ends where an arm is born or dies."""
    changes = {(t - START_MS) / round_ms for life in experiment.lifetimes.values() for t in life}
    start = 0
    for stop in [*sorted(round(it) for it in changes if 0 < it < timing.rounds), timing.rounds]:
        while start < stop:
            size = timing.batch or min(max(1, start // _BATCH_SHARE), _LARGEST_BATCH)
            yield start, (start := min(start + size, stop))


def _locks(entry: Entry) -> Locks:
    catalog = Catalog()
    catalog.entries[entry.name] = entry
    return Locks(Changelog({}, serial=0), catalog)


def chosen_in(decisions: Decisions) -> Chosen:
    if (actions := actions_of(decisions)) is not None:
        return actions
    return [[it.arm for it in ranking] for ranking in decisions.rankings] or decisions.arms


def _switched(
    world: World, given: worlds.Contexts, decisions: Decisions, last_arms: _LastArms
) -> list[bool] | None:
    """Whether each unit last saw another arm for the same item. Updates `last_arms`."""
    # Pairs of a unit and an item are many, so they are kept only if a change costs something.
    if not given.units or (given.items and not world.switch_cost):
        return None
    switched = []
    for key, arm in zip(zip_longest(given.units, given.items or ()), decisions.arms, strict=True):
        switched.append(last_arms.get(key, arm) != arm)
        last_arms[key] = arm
    return switched
