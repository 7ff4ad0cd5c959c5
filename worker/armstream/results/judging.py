"""Keeps the ledger's tally of regret, by putting a sample of the outcomes to the model.

An outcome is judged when it arrives, by the model that has just learned from it. So it is judged
by the world as it was then, and its offer and item need not be kept. A model that was sure and
wrong finds too little. So while nothing has changed, the past is judged again as the model learns.
"""

import math

import numpy as np

from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack
from armstream.formats.updates import Closed, SampledOffer
from armstream.model import Model, Offers
from armstream.policies.arrays import Encoded, Floats, Indices
from armstream.results import estimate
from armstream.results.books.ledger import Ledger
from armstream.results.books.sample import arm_code
from armstream.results.books.tally import Tally
from armstream.results.results import Results
from armstream_schemas import Experiment

# One row in 16 of an update is judged, within these bounds.
_ONE_IN, _FEWEST_ROWS, _MOST_ROWS = 16, 32, 128
# The best arm is looked for among means that are drawn with this part of their standard errors.
# With none, an arm that may be better counts for nothing; with all, luck counts as merit.
_DOUBT = 0.75
_DRAWS = 4
# The past is judged again whenever the outcomes have grown so much, in about so many predictions.
_REVIEW_GROWTH, _MOST_REVIEWED = 1.2, 10_000
# An arm that was first pulled later than this was probably not declared from the start.
_FIRST_DECISIONS = 1_000

# A decision's arms from the top, and whether each was shown.
Placed = dict[str, bool]


def start_tally_if_due(ledger: Ledger, model: Model) -> None:
    """Call this before each update. The tally goes on from the estimate that was shown so far."""
    if ledger.tally or estimate.can_use_periods(ledger, model):
        return
    tally, latest = Tally(), ledger.timeline.latest
    if ledger.statuses:
        snapshot = Snapshot("", 0, latest, 0, {}, model.dump(), pack(ledger))
        if shown := estimate.regret_of(Results(model.experiment, snapshot)):
            points = ledger.timeline.points()
            tally.covered_until = latest
            tally.marks += [(point.time, 0.0) for point in points[:1]]
            tally.add(shown.estimate, latest)
        else:
            tally.is_partial, tally.review_at = True, None
    ledger.tally = tally


def judge(closed: Closed, ledger: Ledger, model: Model) -> None:
    """Add the regret of these outcomes to the tally, whatever the reasons for their decisions."""
    if not ((tally := ledger.tally) and closed.arms):
        return
    time, experiment = closed.times[-1], model.experiment
    if not (weight := tally.weigh(len(closed.arms), time)):
        return
    # The seed is in the ledger, so a restart changes nothing.
    rng = np.random.default_rng(tally.outcomes)
    rows, weights = _sample(closed, tally.covered_until, rng)
    if not len(rows):
        return
    features = np.frombuffer(closed.features, np.float32).reshape(len(closed.arms), -1)
    x = features[rows, : len(experiment.encoded_features)]
    if experiment.actions:
        actions = np.frombuffer(closed.actions, np.float32).reshape(len(closed.arms), -1)
        regrets = _action_regrets(x, actions[rows], model)
    else:
        offers = _offers(closed, rows.tolist(), x, ledger, experiment)
        regrets = _regrets(
            offers, [_placed(closed, row) for row in rows.tolist()], model, time, rng
        )
    tally.add(weight * float(weights @ regrets), time)
    if tally.review_at is not None:
        if not _is_as_it_was(closed, ledger, model):
            tally.review_at = None
        elif tally.outcomes >= tally.review_at:
            tally.review_at = int(_REVIEW_GROWTH * tally.outcomes)
            tally.raise_to(_in_hindsight(ledger, model, time, rng))


def _is_as_it_was(closed: Closed, ledger: Ledger, model: Model) -> bool:
    """Whether today's model and arms are still fit to judge all of the ledger's sample again."""
    experiment, names = model.experiment, set(model.experiment.arm_names)
    if experiment.needs_offers or experiment.half_life or experiment.lifetimes:
        return False
    if any(offer.arms and names.difference(offer.arms) for offer in closed.sampled_offers):
        return False
    is_added = any(arm.first > _FIRST_DECISIONS for arm in ledger.arms.values())
    is_removed = bool(names) and not names.issuperset(ledger.arms)
    return not (is_added or is_removed or model.changes)


def _in_hindsight(ledger: Ledger, model: Model, now: int, rng: np.random.Generator) -> float:
    """The regret of all outcomes so far, by what the model knows now."""
    experiment = model.experiment
    sample = ledger.sample.columns(experiment)
    if not (size := len(sample.arms)):
        return 0.0
    names = {arm_code(name): name for name in experiment.arm_names}
    rows = rng.permutation(size)[: max(_MOST_ROWS, _MOST_REVIEWED // max(len(names), 1))]
    if experiment.actions:
        regrets = _action_regrets(sample.features[rows], sample.actions[rows], model)
    else:
        placed = [{names.get(code, ""): True} for code in sample.arms[rows].tolist()]
        regrets = _regrets(Offers(sample.features[rows]), placed, model, now, rng)
    return ledger.sample.seen * float(regrets.mean())


def _sample(closed: Closed, after: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """Some rows that were shown, and decided after a time; and how many each stands for."""
    weights = np.ones(len(closed.arms))
    for offer in closed.sampled_offers:
        weights[offer.start : offer.stop] = 0
        weights[offer.row] = offer.stop - offer.start
    if "not_shown" in closed.statuses:
        weights[[status == "not_shown" for status in closed.statuses]] = 0
    if after:
        weights[np.array(closed.times) <= after] = 0
    ends, size = weights.cumsum(), min(max(len(weights) // _ONE_IN, _FEWEST_ROWS), _MOST_ROWS)
    if len(rows := np.flatnonzero(weights)) <= size:
        return rows, weights[rows]
    points = (np.arange(size) + rng.random(size)) * (ends[-1] / size)
    return ends.searchsorted(points, "right"), np.full(size, ends[-1] / size)


def _offers(
    closed: Closed, rows: list[int], x: Encoded, ledger: Ledger, experiment: Experiment
) -> Offers:
    """What each row's context offered, less the declared arms that were not in play then."""
    by_row = {offer.row: offer for offer in closed.sampled_offers}
    given = [by_row.get(row) or SampledOffer(row, row + 1, row) for row in rows]
    outcomes = sum(ledger.statuses.values())
    added_since = {name for name, arm in ledger.arms.items() if arm.first >= outcomes}
    arms = [offer.arms for offer in given]
    if experiment.any_arms:
        # An update from before offers were sampled has none, and so its rows have no regret.
        arms = [offer or [*_placed(closed, row)] for offer, row in zip(arms, rows, strict=True)]
    elif added_since or experiment.lifetimes or any(arms):
        declared = [arm for arm in experiment.arm_names if arm not in added_since]
        for place, row in enumerate(rows):
            in_play = set(declared).difference(experiment.out_of_date(closed.times[row]))
            offer = [arm for arm in arms[place] or declared if arm in in_play]
            arms[place] = offer or experiment.arm_names
    items = [closed.items[row] if row < len(closed.items) else "" for row in rows]
    return Offers(x, arms, items, [offer.arm_features for offer in given])


def _placed(closed: Closed, row: int) -> Placed:
    if closed.rankings:
        return {place.arm: place.shown for place in closed.rankings[row]}
    return {closed.arms[row]: True}


def _regrets(
    offers: Offers, placed: list[Placed], model: Model, now: int, rng: np.random.Generator
) -> Floats:
    """For each row, what the best arms of its offer were due, less what its own were due."""
    regrets, effects = np.zeros(len(placed)), model.position_effects().tolist()
    for places, menu, means, errors in model.beliefs(offers, now):
        noise = _DOUBT * errors * rng.standard_normal((_DRAWS, *means.shape))
        drawn = np.where(menu.real, np.concatenate([means + noise, means - noise]).clip(0, 1), 0)
        ranked = np.sort(drawn)[..., ::-1][..., : len(effects)].mean(axis=0).tolist()
        rows, owns = np.arange(len(placed))[places].tolist(), means.clip(0, 1).tolist()
        for row, arms, own, best in zip(rows, menu.arms, owns, ranked, strict=True):
            regret = 0.0
            for (arm, is_shown), effect, due in zip(
                placed[row].items(), effects, best, strict=False
            ):
                # An arm that has been removed since has no mean to compare.
                regret += (
                    is_shown * effect * (due - own[arms.index(arm)]) if arm in arms else math.nan
                )
            regrets[row] = regret
    return np.fmax(regrets, 0)


def _action_regrets(x: Encoded, actions: Encoded, model: Model) -> Floats:
    best = model.predict_actions(x, model.best_actions(x))
    return np.asarray(np.fmax(best.clip(0, 1) - model.predict_actions(x, actions).clip(0, 1), 0))
