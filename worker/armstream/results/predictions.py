"""What the model expects of each arm in the contexts that the ledger has sampled."""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from armstream.model.features import Encoder
from armstream.model.model import Model
from armstream.model.offer_model import OfferModel
from armstream.policies.offers import Offers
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
    sample, model, declared = thinned_sample(results), results.model, results.experiment.arm_names
    arms = in_date(results.experiment, results.time) or declared
    if isinstance(model, Model):
        means = np.array(model.predict(sample.features), dtype=np.float64)
        return Predictions(sample, arms, means[:, np.isin(declared, arms)])
    return _of_offers(results, model, sample, arms)


def in_date(experiment: Experiment, now: int) -> list[str]:
    """The declared arms that are inside their `from` and `until`."""
    outside = experiment.out_of_date(now)
    return [arm for arm in experiment.arm_names if arm not in outside]


def _of_offers(
    results: Results, model: OfferModel, sample: Sampled, arms: list[str]
) -> Predictions:
    """As if the busiest arms were all on offer, each with features that it was seen with."""
    experiment, totals = results.experiment, results.ledger.arms
    seen = dict(zip(sample.arms.tolist(), sample.arm_features, strict=True))
    if experiment.any_arms:
        named = [arm for arm in totals if arm != OTHER_ARMS]
        arms = [arm for arm in named if arm_code(arm) in seen] or named
    arms = sorted(arms, key=lambda arm: -totals[arm].pulls if arm in totals else 0)[:_MOST_OFFERED]
    declared = [msgspec.json.encode(experiment.declared_arm_features.get(arm, {})) for arm in arms]
    arm_x, _ = Encoder(experiment.arm_features).encode(declared, 0)
    for column, arm in enumerate(arms):
        if arm not in experiment.declared_arm_features:
            arm_x[column] = seen.get(arm_code(arm), np.nan)
    rows = len(sample.arms)
    real = np.ones((rows, len(arms)), bool)
    offers = Offers(sample.features, [arms] * rows, real, np.tile(arm_x, (rows, 1, 1)), [""] * rows)
    return Predictions(sample, arms, np.asarray(model.policy.predict(offers, results.time), float))
