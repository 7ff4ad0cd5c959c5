"""Regret and the arms' shares over time, from the ledger's timeline and all that is known now."""

from typing import NamedTuple

import numpy as np

from armstream.policies.arrays import Floats
from armstream.results import estimate
from armstream.results.books.ledger import OTHER_ARMS, Ledger
from armstream.results.books.timeline import ARMS_IN_A_POINT, Point, short_code
from armstream.results.report import Report
from armstream.results.results import Results


class Curves(NamedTuple):
    """A value for each of `times`, in the user's units. The last ones are the report's.

    `shares` are of the pulls between two times, and so one fewer. OTHER_ARMS stands for the rest.
    """

    times: list[int]
    shares: dict[str, list[float]]
    regret: list[float] | None = None
    regret_lower: list[float] | None = None
    regret_upper: list[float] | None = None
    pseudo_regret: list[float] | None = None


def curves_of(results: Results, report: Report) -> Curves | None:
    """None until the ledger has a timeline."""
    ledger, now = results.live, results.live.point()
    earlier = [point for point in ledger.timeline.points() if point.time < now.time]
    # The newest stretch is joined to the one before while it has too few decisions to tell shares.
    if len(earlier) > 1 and now.decisions < ledger.timeline.due_after:
        earlier.pop()
    if not earlier:
        return None
    points = [*earlier, now]
    pulls = _pulls(ledger, points)
    found = Curves([point.time for point in points], _shares(ledger, pulls))
    if report.pseudo_regret is not None:
        found = found._replace(pseudo_regret=[point.pseudo_regret for point in points])
    if report.regret_estimate is None:
        return found
    low, high = results.experiment.reward.bounds
    if report.regret_estimate_lower is None:
        # A ledger from before tallies knows no more of its curve than the two ends.
        ends = [(points[0].time, 0.0), (now.time, report.regret_estimate / (high - low))]
        times, totals = np.array(ledger.tally.marks if ledger.tally else ends).T
        before = (high - low) * np.interp(found.times[:-1], times, totals, left=0)
        # The first point is from before the first decision, though it has that decision's time.
        before[0] *= points[0].decisions > 0
        return found._replace(regret=[*before.tolist(), report.regret_estimate])
    decisions = [point.decisions for point in points]
    lower, median, upper = ((high - low) * estimate.regret_by(results, decisions, pulls)).tolist()
    return found._replace(regret=median, regret_lower=lower, regret_upper=upper)


def _pulls(ledger: Ledger, points: list[Point]) -> dict[str, Floats]:
    """Each arm's pulls by each point. Where a point left an arm out, they came at an even pace."""
    decisions = np.array([point.decisions for point in points])
    totals = decisions * sum(arm.pulls for arm in ledger.arms.values()) / max(ledger.decisions, 1)
    noted: dict[int, dict[int, float]] = {}
    for at, point in enumerate(points[:-1]):
        for code, share in point.shares.items():
            noted.setdefault(code, {})[at] = share * totals[at]
    table, is_noted, names = [], [], ledger.busiest()
    for name in names:
        # Should two arms have one code, the busier takes it.
        arm, known = ledger.arms[name], noted.pop(short_code(name), {})
        knots = {decisions[at]: pulls for at, pulls in known.items() if decisions[at] < arm.last}
        knots |= {arm.first: 0.0, max(arm.last, arm.first + 1): arm.pulls}
        table.append(np.interp(decisions, *zip(*sorted(knots.items()), strict=True)))
        is_noted.append([at in known for at in range(len(points))])
    pulls, guessed = np.array(table), ~np.array(is_noted)
    left = np.maximum(totals - (pulls * ~guessed).sum(axis=0), 0)
    pulls = np.where(guessed, pulls * left / np.maximum((pulls * guessed).sum(axis=0), 1e-9), pulls)
    return dict(zip(names, pulls, strict=True))


def _shares(ledger: Ledger, pulls: dict[str, Floats]) -> dict[str, list[float]]:
    named = [arm for arm in ledger.busiest() if arm != OTHER_ARMS][:ARMS_IN_A_POINT]
    rows = {arm: pulls[arm] for arm in named}
    if others := [row for arm, row in pulls.items() if arm not in rows]:
        rows[OTHER_ARMS] = np.sum(others, axis=0)
    steps = np.maximum(np.diff(list(rows.values())), 0)
    return dict(zip(rows, (steps / np.maximum(steps.sum(axis=0), 1e-9)).tolist(), strict=True))
