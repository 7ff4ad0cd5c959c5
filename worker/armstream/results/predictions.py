"""What the model expects of each arm in the contexts that the ledger has sampled."""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from armstream.model.features import Encoder
from armstream.policies.arrays import Encoded
from armstream.results.books.ledger import OTHER_ARMS
from armstream.results.books.sample import Sampled, arm_code
from armstream.results.results import Results
from armstream_schemas import Experiment

# With many arms, fewer of the sampled contexts are put to the model, so that a scrape stays quick.
_MOST_PREDICTIONS = 250_000
_LEAST_ROWS = 500
_MOST_OFFERED = 50


class Predictions(NamedTuple):
    """`means` has a row for each of the sample's, and a column for each arm that is in date."""

    sample: Sampled
    arms: list[str]
    means: NDArray[np.float64]


def thinned_sample(results: Results) -> Sampled:
    sample = results.ledger.sample.columns(results.experiment)
    rows = max(_LEAST_ROWS, _MOST_PREDICTIONS // max(len(results.experiment.arm_names), 1))
    step = math.ceil(len(sample.arms) / rows)
    return Sampled._make(column[::step] for column in sample)


def predictions(results: Results) -> Predictions:
    """For an experiment with arms and a sample. If no arm is in date, all are compared."""
    experiment, sample = results.experiment, thinned_sample(results)
    arms = in_date(experiment, results.time) or experiment.arm_names
    seen = _in_example(results) | dict(zip(sample.arms.tolist(), sample.arm_features, strict=True))
    if experiment.needs_offers:
        arms = _busiest(results, arms, seen)
    # An arm that declares no features has those that it was last seen with.
    features = {
        arm: seen[code]
        for arm in arms
        if arm not in experiment.declared_arm_features and (code := arm_code(arm)) in seen
    }
    return Predictions(
        sample, arms, results.model.predict_for(sample.features, arms, features, results.time)
    )


def in_date(experiment: Experiment, now: int) -> list[str]:
    """The declared arms that are inside their `from` and `until`."""
    outside = experiment.out_of_date(now)
    return [arm for arm in experiment.arm_names if arm not in outside]


def _in_example(results: Results) -> dict[int, Encoded]:
    """The features of a recent offer's arms, by `arm_code`. The sample has few of the newest."""
    experiment, example = results.experiment, results.ledger.example
    if not (example and experiment.any_arms):
        return {}
    encoder = Encoder(experiment.arm_features, experiment.vector_width)
    rows, _ = encoder.encode(list(example.arms.values()), 0)
    return dict(zip(map(arm_code, example.arms), rows, strict=True))


def _busiest(results: Results, declared: list[str], sampled: Container[int]) -> list[str]:
    """The arms to compare, where they may be too many, or each context brings its own."""
    arms, totals = declared, results.ledger.arms
    if results.experiment.any_arms:
        named = [arm for arm in totals if arm != OTHER_ARMS]
        named = [arm for arm in named if arm not in results.gone] or named
        arms = [arm for arm in named if arm_code(arm) in sampled] or named
    return sorted(arms, key=lambda arm: -totals[arm].pulls if arm in totals else 0)[:_MOST_OFFERED]
