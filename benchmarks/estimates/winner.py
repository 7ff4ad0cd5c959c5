"""How often a winner is named, by someone who looks 25 times a day for 14 days.

It plays the worker's model and the ledger's contest, with outcomes one batch late.
"""

from collections import Counter
from itertools import compress
from types import SimpleNamespace

import numpy as np

from armstream.formats.updates import ID_BUCKETS, Closed
from armstream.model import Model, Offers, Shown
from armstream.results.books.contest import Contest
from armstream.results.standings import standings_of
from armstream_producers.worlds.changes import Movement
from armstream_schemas import parse_experiment
from benchmarks.estimates.tables import head, row

LOOKS_A_DAY, DAYS = 25, 14
_BETWEEN_LOOKS = 1_000
_VISITORS = 2_000
EQUAL_ARMS = {
    "steady": {},
    "day and night": {"change": "day-night"},
    "a trend": {"change": "trend"},
    "a shared holdout that earns half": {"holdout": 0.1},
    "returning units": {"returning": "units"},
    "returning ids, which get the same draw": {"returning": "ids"},
    "day and night, goal: winner": {"change": "day-night", "goal": "winner"},
}


def winner(runs, data):
    """How often, and how soon, the rule for a winner names an arm."""
    head("Equal arms at 5%", "Runs", "Ever crowned")
    for number, (label, world) in enumerate(EQUAL_ARMS.items()):
        seeds = range(number * runs, (number + 1) * runs)
        crowned = [first_claims(seed, [0.05, 0.05], **world).get("best") for seed in seeds]
        row(label, str(runs), f"{np.mean([found is not None for found in crowned]):.1%}")
    head("5% against 6%", "Rightly crowned", "Median decisions", "Within 5%", "Median decisions")
    for goal in ("winner", "reward"):
        found = [first_claims(seed, [0.05, 0.06], goal=goal) for seed in range(runs)]
        cells = []
        for claim in ("best", "near_best"):
            firsts = [claims.get(claim) or claims.get("best") or (None, 0) for claims in found]
            times = np.array([time if arm == "1" else np.inf for arm, time in firsts])
            cells += [f"{np.isfinite(times).mean():.0%}", f"{np.median(times):,.0f}"]
        row(f"goal: {goal}", *cells)


def first_claims(seed, rates, **world):
    """The arm and the number of decisions of each claim's first showing, up to a `best`."""
    claims = {}
    for decisions, standings in looks(seed, rates, **world):
        if standings and standings.claim:
            claims.setdefault(standings.claim, (standings.leader, decisions))
        if "best" in claims:
            break
    return claims


def looks(seed, rates, change=None, returning=None, days=DAYS, batch=_BETWEEN_LOOKS, **settings):
    """Yield the number of decisions and the standings, at each look. Arms are named 0, 1 and on."""
    rng, day = np.random.default_rng([seed, 7]), LOOKS_A_DAY * _BETWEEN_LOOKS
    experiment = parse_experiment("e", {"arms": list(range(len(rates))), **settings})
    model, contest, late = Model(experiment), Contest(), None
    results = SimpleNamespace(
        changes=(), experiment=experiment, ledger=SimpleNamespace(contest=contest)
    )
    # Visitors differ a great deal: the keenest click ten times as often as the average.
    keenness, own_points = rng.gamma(0.7, 1 / 0.7, _VISITORS), rng.random(_VISITORS)
    places = {arm: place for place, arm in enumerate(experiment.arm_names)}
    x = np.empty((batch, 0), np.float32)
    for start in range(0, days * day, batch):
        visitors, points = rng.integers(_VISITORS, size=batch), rng.random(batch)
        buckets = rng.integers(ID_BUCKETS, size=batch)
        if returning == "ids":
            points, buckets = own_points[visitors], visitors % ID_BUCKETS
        picks = model.draw(Offers(x), start, SimpleNamespace(random=points.reshape))
        is_held_out = rng.random(batch) < experiment.holdout
        drawn = np.where(is_held_out, 0, list(map(places.get, picks.arms)))
        chances = np.array(rates)[drawn] * np.where(is_held_out, 0.5, 1)
        if change:
            numbers = start + np.arange(batch)
            chances = Movement(change, days * day, day).move(chances[:, None], numbers)[:, 0]
        rewards = 1.0 * (rng.random(batch) < chances * (keenness[visitors] if returning else 1))
        closed = Closed(
            arms=np.array(experiment.arm_names, object)[drawn].tolist(),
            reasons=np.array(["policy", "holdout"], object)[1 * is_held_out].tolist(),
            rewards=rewards.tolist(),
            times=[start],
            probabilities=np.where(is_held_out, 1, picks.probabilities).astype("<f4").tobytes(),
            id_buckets=buckets.astype(np.uint8).tobytes(),
        )
        [taught] = np.nonzero(~is_held_out)
        arms = list(compress(closed.arms, (~is_held_out).tolist()))
        model.opened(Counter(arms), start)
        shown = Shown.of(experiment, arms, x[taught], rewards[taught], np.full(len(arms), start))
        if late:
            model.closed(late[0])
            contest.record(late[1], experiment)
        late = shown, closed
        if (start + batch) % _BETWEEN_LOOKS == 0:
            yield start + batch, standings_of(results, start)
