"""Turn outcomes, as the `outcomes` topic has them, into the columns that a learner takes.

A shard's usual columns are encoded for one model. These are encoded for whichever model is given,
and their rewards are worked out under its weights.
"""

from array import array
from collections.abc import Mapping, Sequence
from itertools import chain
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import replace

from armstream.decide.holdout import unit_mark
from armstream.engine.join.outcomes import add_regret
from armstream.engine.join.settling import Result, hint
from armstream.formats.chunks import ABSENT, Terms
from armstream.formats.updates import ID_BUCKETS, Closed
from armstream.model import Model, Offers
from armstream.policies.shapes import why_no_one_winner
from armstream.results.books.offers import sample_offers
from armstream_schemas import Experiment, Truth
from armstream_schemas.events import PlacementOutcome, Reason, Status

# Taking a weight off again leaves an error in the last digits, and could leave a 0 below 0.
_DIGITS = 12


class WholeOutcome(Struct, gc=False, kw_only=True):
    """An `Outcome`, with its features left as JSON. With continuous arms, the arm is ""."""

    id: str
    experiment: str
    arm: str = ""
    probability: float = 0.0
    action: dict[str, float] | None = None
    density: float = 0.0
    reason: Reason
    epoch: int
    time: int
    features: Raw = ABSENT
    reward: float | None
    status: Status
    delay_ms: int | None = None
    unit: str | None = None
    arms: list[str] | None = None
    truth: Truth | None = None
    mixed: bool = False
    item: str | None = None
    arm_features: dict[str, Raw] | None = None
    ranking: list[PlacementOutcome] | None = None
    metrics: dict[str, float | None] | None = None
    weights: dict[str, float] | None = None

    @property
    def played(self) -> list[str]:
        return [place.arm for place in self.ranking] if self.ranking else [self.arm]

    @property
    def result(self) -> Result:
        return self.reward, self.status, self.delay_ms, self.truth, self.mixed, self.metrics


read_outcome = msgspec.json.Decoder(WholeOutcome).decode


def apart_from_void(
    outcomes: list[WholeOutcome], experiment: Experiment
) -> tuple[list[WholeOutcome], list[WholeOutcome]]:
    """The outcomes that count, and those of a voided period."""
    times = [outcome.time for outcome in outcomes]
    if not (times and experiment.has_void_within(min(times), max(times))):
        return outcomes, []
    parts: tuple[list[WholeOutcome], list[WholeOutcome]] = [], []
    for outcome in outcomes:
        parts[experiment.is_void(outcome.time, outcome.played)].append(outcome)
    return parts


def closed_of(outcomes: Sequence[WholeOutcome], terms: Terms, model: Model) -> Closed:
    """Either all of the outcomes have rankings, or none has. None may be `excluded`."""
    experiment, closed = model.experiment, Closed(holdout=terms.holdout, rollout=terms.rollout)
    if not outcomes:
        return closed
    if terms.learn == "early":
        closed.hinted = [hint(outcome.result, terms) for outcome in outcomes]
    add_regret(closed, [outcome.result for outcome in outcomes if outcome.truth], terms)
    if experiment.weights or any(outcome.weights for outcome in outcomes):
        outcomes = [_reweighed(outcome, experiment) for outcome in outcomes]
    closed.arms = [outcome.arm for outcome in outcomes]
    closed.reasons = [outcome.reason for outcome in outcomes]
    closed.statuses = [outcome.status for outcome in outcomes]
    closed.rewards = [outcome.reward for outcome in outcomes]
    closed.times = [outcome.time for outcome in outcomes]
    closed.delays = [outcome.delay_ms for outcome in outcomes]
    closed.mixed = [row for row, outcome in enumerate(outcomes) if outcome.mixed]
    closed.rankings = [outcome.ranking for outcome in outcomes if outcome.ranking]
    if any(items := [outcome.item or "" for outcome in outcomes]):
        closed.items = items
    if terms.holdout:
        name = outcomes[0].experiment
        closed.units = [unit_mark(name, outcome.unit or outcome.id) for outcome in outcomes]
    if actions := [list(outcome.action.values()) for outcome in outcomes if outcome.action]:
        closed.actions = np.array(actions, np.float32).tobytes()
    closed.metrics = _metric_columns(outcomes, experiment)
    closed.placed_metrics = _metric_columns([*chain(*closed.rankings)], experiment)
    _add_offers(closed, outcomes, model)
    return closed


def _add_offers(closed: Closed, outcomes: Sequence[WholeOutcome], model: Model) -> None:
    """Add what is known of each context, and of the draw among the arms that it offered."""
    ids, offered = [outcome.id for outcome in outcomes], [outcome.arms for outcome in outcomes]
    arm_features = [outcome.arm_features for outcome in outcomes]
    encoded, _ = model.encode([outcome.features for outcome in outcomes], closed.times)
    if model.experiment.arm_features:
        played = [outcome.played for outcome in outcomes]
        shown = Offers(encoded, played, arm_features=arm_features)
        encoded, _ = model.with_arm_features(shown, max(map(len, played)))
    closed.features = encoded.tobytes()
    closed.sampled_offers = sample_offers(ids, offered, arm_features)
    if why_no_one_winner(model.experiment) is None:
        closed.offers = offered if any(offered) else []
        chances = [outcome.probability or outcome.density for outcome in outcomes]
        closed.probabilities = array("f", chances).tobytes()
        closed.id_buckets = bytes([crc32(id.encode()) % ID_BUCKETS for id in ids])


def _metric_columns(
    rows: Sequence[WholeOutcome | PlacementOutcome], experiment: Experiment
) -> dict[str, bytes]:
    values = [row.metrics or {} for row in rows] if experiment.metrics else []
    return {
        name: np.array([metrics.get(name) for metrics in values], np.float64).tobytes()
        for name in experiment.metrics
        if any(name in metrics for metrics in values)
    }


def _reweighed(outcome: WholeOutcome, experiment: Experiment) -> WholeOutcome:
    """The outcome under the experiment's weights. A metric that it lacks adds nothing."""
    before, after = outcome.weights or {}, experiment.weights
    if before == after:
        return outcome
    changes = {name: after.get(name, 0) - before.get(name, 0) for name in before | after}
    ranking = outcome.ranking and [
        replace(place, reward=_reward(place, changes)) for place in outcome.ranking
    ]
    return replace(outcome, reward=_reward(outcome, changes), ranking=ranking)


def _reward(part: WholeOutcome | PlacementOutcome, changes: Mapping[str, float]) -> float | None:
    if part.reward is None:
        return None
    metrics = part.metrics or {}
    added = sum(change * (metrics.get(name) or 0) for name, change in changes.items())
    return round(part.reward + added, _DIGITS)
