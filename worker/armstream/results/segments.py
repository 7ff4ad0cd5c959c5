"""Which arm wins for whom: sampled contexts are grouped by each feature, and put to the model."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from armstream.policies.arrays import Encoded, Mask
from armstream.results.books.ledger import scale
from armstream.results.books.sample import arm_code
from armstream.results.figures import action_to_show, duration, figure
from armstream.results.predictions import Predictions, predictions, thinned_sample
from armstream.results.results import Results
from armstream_schemas.categories import category_codes
from armstream_schemas.experiment import Feature
from armstream_schemas.resolve import policy_class
from armstream_schemas.times import duration_ms

_MOST_FEATURES, _MOST_GROUPS, _RANGES = 6, 8, 5
_LEAST_ROWS, _TYPICAL_ROWS = 10, 200
# An arm's mean in a group starts from its mean overall, which counts as so many rewards.
_PRIOR_ROWS = 30
_DAY_MS = 86_400_000
# Unix time began on a Thursday.
_DAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")


class Segment(NamedTuple):
    """`best` is an arm, or an action. Rewards are expected ones, in the user's units."""

    label: str
    share: float
    best: str | dict[str, float]
    reward: float
    runner_up: str | None = None
    runner_up_reward: float | None = None


def reads_features(results: Results) -> bool:
    """If the policy does not, its segments come from the sampled rewards alone."""
    experiment = results.experiment
    return bool(policy_class(experiment.policy_name).reads_features(experiment))


def segments_of(results: Results) -> dict[str, list[Segment]]:
    """For the features that matter most to the choice, those first. Empty with no sample."""
    experiment = results.experiment
    if not (experiment.features and results.ledger.sample.seen):
        return {}
    predicted = None if experiment.actions else predictions(results)
    x = (predicted.sample if predicted else thinned_sample(results)).features
    found = {}
    # Any one of a vector's columns tells whether it was given.
    columns = {name: column for column, (name, _) in enumerate(experiment.encoded_features)}
    for name, feature in experiment.coded("features").items():
        every = _groups(x[:, columns[name]], feature, predicted)
        groups = [(label, rows) for label, rows in every if rows.sum() >= _LEAST_ROWS]
        found[name] = [
            _best_arm(results, predicted, *group) if predicted else _best_action(results, x, *group)
            for group in groups
        ]

    def worth(name: str) -> float:
        return float(
            np.average([it.reward for it in found[name]], 0, [it.share for it in found[name]])
        )

    telling = sorted((name for name in found if len(found[name]) > 1), key=worth, reverse=True)
    return {name: found[name] for name in telling[:_MOST_FEATURES]}


def best_action_of(results: Results) -> Segment | None:
    """The model's best action; with features, a middle one. None until there are outcomes."""
    if not (results.experiment.actions and results.ledger.sample.seen):
        return None
    x = thinned_sample(results).features[: _TYPICAL_ROWS if results.experiment.features else 1]
    return _best_action(results, x, "", np.ones(len(x), bool))


def _best_arm(results: Results, predicted: Predictions, label: str, rows: Mask) -> Segment:
    means = predicted.means[rows].mean(axis=0)
    if not reads_features(results):
        rewards = scale(predicted.sample.rewards[rows].astype(np.float64), results.experiment)
        pulled = predicted.sample.arms[rows, None] == [arm_code(it) for it in predicted.arms]
        means = (rewards @ pulled + _PRIOR_ROWS * means) / (pulled.sum(axis=0) + _PRIOR_ROWS)
    order = np.argsort(-means, kind="stable")[:2]
    best, *others = ((predicted.arms[at], _in_units(results, means[at])) for at in order)
    runner_up = others[0] if others else (None, None)
    return Segment(label, float(rows.mean()), *best, *runner_up)


def _best_action(results: Results, x: Encoded, label: str, rows: Mask) -> Segment:
    model = results.model
    actions = model.best_actions(x[rows])
    reward = np.mean(model.predict_actions(x[rows], actions))
    # One of the actions, as the mean of the middle two may lie between two steps.
    middle = np.quantile(actions, 0.5, axis=0, method="lower")
    typical = action_to_show(middle.tolist(), results.experiment.actions)
    return Segment(label, float(rows.mean()), typical, _in_units(results, float(reward)))


def _in_units(results: Results, scaled: float) -> float:
    low, high = results.experiment.reward.bounds
    return low + (high - low) * float(np.clip(scaled, 0, 1))


def _groups(
    values: Encoded, feature: list[str | int] | Feature, predicted: Predictions | None
) -> Iterator[tuple[str, Mask]]:
    """Each has a label, and marks its rows. `values` are as the model reads them."""
    given = values[~np.isnan(values)]
    if isinstance(feature, list) or feature.buckets:
        codes, counts = np.unique(given.astype(int), return_counts=True)
        for code in sorted(codes[np.argsort(-counts)[:_MOST_GROUPS]]):
            yield _category(feature, code), values == code
    elif feature.vector and predicted:
        # A vector's numbers mean nothing to a reader, so its rows go by the arm that suits them.
        best = np.where(np.isnan(values), -1, predicted.means.argmax(axis=1))
        for arm, _ in Counter(best[best >= 0].tolist()).most_common(_MOST_GROUPS):
            yield f"those that suit {predicted.arms[arm]}", best == arm
    elif feature.vector:
        yield "given", ~np.isnan(values)
    elif feature.cycle:
        labels = _phases(duration_ms(feature.cycle))
        yield from ((it, np.floor(values * len(labels)) == at) for at, it in enumerate(labels))
    elif len(given):
        yield from _ranges(values, given, feature.min or 0.0, feature.max or 0.0)
    yield "not given", np.isnan(values)


def _category(feature: list[str | int] | Feature, code: int) -> str:
    if not isinstance(feature, list):
        return f"hashed group {code}"
    return str(dict(zip(category_codes(feature), feature, strict=True)).get(code, "any other"))


def _ranges(values: Encoded, given: Encoded, low: float, high: float) -> Iterator[tuple[str, Mask]]:
    """With about as many rows in each, or if there are few different values, one for each."""

    def text(value: float) -> str:
        return figure(low + (high - low) * float(value))

    if len(distinct := np.unique(given)) <= _RANGES:
        yield from ((text(it), values == it) for it in distinct)
        return
    edges = np.unique(np.quantile(given, np.linspace(0, 1, _RANGES + 1), method="lower"))
    for start, end in pairwise(edges):
        below = values <= end if end == edges[-1] else values < end
        yield f"{text(start)} to {text(end)}", (values >= start) & below


def _phases(period_ms: int) -> list[str]:
    if period_ms == 7 * _DAY_MS:
        return list(_DAYS)
    if period_ms == _DAY_MS:
        return [f"{hour:02}:00 to {hour + 4:02}:00 UTC" for hour in range(0, 24, 4)]
    return [f"from {duration(period_ms * part / 4)} into the cycle" for part in range(4)]
