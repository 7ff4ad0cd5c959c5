"""How the arms stand in the contest: the one rule for a winner, and the figures that go with it."""

from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from armstream.policies.arrays import Floats
from armstream.policies.shapes import why_no_one_winner
from armstream.results.books.contest import ERROR_RATE, Contest, Gaps
from armstream.results.results import Results

# `best`: it beats every other arm. `near_best`: no arm is more than MARGIN better.
Claim = Literal["best", "near_best"]

MARGIN = 0.05
# A leader has about as much recent traffic as any arm, so one that the policy has left is none.
_LEADING_SHARE = 0.8
_NORMAL = NormalDist()


class Mean(NamedTuple):
    """In the user's units. A rival's interval leaves out the leader's mean if it is beaten."""

    value: float
    lower: float
    upper: float


class Standings(NamedTuple):
    """The leader against each arm that is in date. `gaps` has an entry for each of `arms`."""

    leader: str
    # Of recent randomised traffic.
    share: float
    claim: Claim | None
    arms: list[str]
    gaps: Gaps
    # Whether a claim was withheld because the unclipped rewards contradict it.
    clipping_matters: bool

    def means(self, bounds: tuple[float, float]) -> dict[str, Mean]:
        """The leader's own mean, and what each rival would have earned in its place."""
        own, rival, radius, _ = self.gaps
        level = own[self.arms.index(self.leader)]
        with np.errstate(divide="ignore", invalid="ignore"):
            growth = np.where((own > 0) & (level > 0), level / own, 1)
        means, radius = growth * rival, growth * radius
        # The leader's entry is of a difference, whose radius is over twice a plain interval's.
        radius[self.arms.index(self.leader)] /= 2
        low, high = bounds
        table = low + (high - low) * np.array([means, means - radius, means + radius]).clip(0, 1)
        rows = zip(self.arms, table.T.tolist(), np.isfinite(table[0]), strict=True)
        return {arm: Mean(*row) for arm, row, is_known in rows if is_known}

    def chances(self) -> dict[str, float]:
        """Each arm's chance of being the best, discounted for constant looks.

        It is scaled to reach 99% where the rule names a winner, and it stays below that otherwise.
        """
        sure = _NORMAL.inv_cdf(1 - ERROR_RATE / max(len(self.arms) - 1, 1))
        scores = (_leads(self.gaps) * sure).clip(-7, 7).tolist()
        odds = np.array([_NORMAL.cdf(-score) / _NORMAL.cdf(score) for score in scores])
        chances = odds / odds.sum()
        if self.claim != "best" and len(odds) > 1:
            chances = chances.clip(max=1 - 2 * ERROR_RATE)
        return dict(zip(self.arms, chances.tolist(), strict=True))


def standings_of(results: Results, now: int) -> Standings | None:
    """None where there is no one winner, and until a busy arm that is in date has evidence."""
    experiment, contest = results.experiment, results.ledger.contest
    if not (contest and contest.candidates) or why_no_one_winner(experiment):
        return None
    if experiment.actions:
        arms = contest.arms
    else:
        outside = experiment.out_of_date(now)
        arms = [arm for arm in experiment.arm_names if arm not in outside]
    shares, places = contest.recent_shares(), contest.places_of(arms)
    busiest = max((shares[place] for place in places if place >= 0), default=0)
    found = [
        _standings(contest, candidate, arms, places, experiment.reward.bounds)
        for candidate in contest.candidates
        if candidate in places and shares[candidate] >= _LEADING_SHARE * busiest
    ]
    # An arm that is down may still lead over its lifetime, but nobody should conclude for it.
    down = {change.arm for change in results.changes if change.is_down and change.ended is None}
    found = [own._replace(claim=None) if own.leader in down else own for own in found]
    return max(found, key=_strength, default=None)


def _standings(
    contest: Contest,
    candidate: int,
    arms: list[str],
    places: list[int],
    bounds: tuple[float, float],
) -> Standings:
    # An arm that was added since the last outcome has the place -1, and so no evidence.
    gaps = Gaps(*(np.append(column, np.nan)[places] for column in contest.gaps(candidate)))
    own, rival, radius, clipped_off = np.delete(gaps, places.index(candidate), axis=1)
    low, high = bounds
    margin = MARGIN * np.abs(own + low / (high - low))
    claim: Claim | None = None
    if len(own) and (own - rival > radius).all():
        claim = "best"
    elif len(own) and (rival - own < np.minimum(margin - radius, radius)).all():
        claim = "near_best"
    allowed = margin if claim == "near_best" else 0
    clipping_matters = bool(claim and (rival + clipped_off - own > allowed).any())
    claim = None if clipping_matters else claim
    share = float(contest.recent_shares()[candidate])
    return Standings(contest.arms[candidate], share, claim, arms, gaps, clipping_matters)


def _leads(gaps: Gaps) -> Floats:
    """The leader's lead over each arm, in radii. It is 0 where nothing is known."""
    return np.nan_to_num((gaps.own - gaps.rival) / gaps.radius)


def _strength(standings: Standings) -> tuple[bool, bool, float]:
    claim = standings.claim
    return claim == "best", claim is not None, float(_leads(standings.gaps).min())
