"""Keep the accounts of an experiment's limits from its updates."""

from collections.abc import Iterable

import numpy as np

from armstream.formats.chunks import CHUNK_MS
from armstream.formats.updates import Update
from armstream.model import Model
from armstream.policies.arrays import Encoded
from armstream.results.books.ledger import Ledger, scaled_rewards
from armstream.results.books.metric_totals import summed_metric
from armstream_schemas import Experiment
from armstream_schemas.spend import Spend, period_start


def open_accounts(model: Model, ledger: Ledger) -> None:
    """Start each new limit from what the ledger knows. Call it before the ledger has the update.

    The period's earlier decisions are not kept one by one, so they count at the metric's mean.
    """
    for name in model.experiment.limited.keys() - model.spending.accounts.keys():
        # Decisions are opened by the second, so none of those that are open together is left out.
        since = (ledger.timeline.latest // CHUNK_MS + 1) * CHUNK_MS if ledger.decisions else 0
        account, by_arm = model.spending.begin(name, since), ledger.metrics.get(name, {})
        for arm, totals in by_arm.items():
            if totals.mean is not None:
                row = int(account.rows([arm])[0])
                account.costs.recall(row, totals.count, totals.mean)
        if account.period_ms and by_arm:
            points = [*ledger.timeline.points(), ledger.point()]
            before = np.interp(account.start, *np.array([point[:2] for point in points]).T)
            outcomes = max(sum(ledger.statuses.values()), 1)
            mean = summed_metric(by_arm.values()).sent / outcomes
            account.earlier = account.allowed = mean * (ledger.decisions - float(before))


def still_counting(spends: Iterable[Spend], experiment: Experiment, now: int) -> list[Spend]:
    """Those spends from before a reset that are of the present period of a total that remains."""
    period_ends = {
        name: period_start(now, metric.period_ms) + metric.period_ms
        for name, metric in experiment.limited.items()
        if metric.period_ms
    }
    return [spend for spend in spends if spend.until == period_ends.get(spend.metric, 0)]


def count_spend(update: Update, model: Model) -> None:
    """Every decision spends, whatever its reason."""
    spending, experiment = model.spending, model.experiment
    if (opened := update.opened) and opened.arms:
        spending.opened_in(opened.arms, _rows(opened.features, len(opened.arms)), opened.time)
    elif opened:
        spending.opened(opened.pulls, opened.time)
    for name, costs in update.costs.items():
        spending.report(name, costs.arms, costs.changes, costs.times)
    if (closed := update.closed) and closed.arms:
        metrics = {
            name: closed.metric(name) if metric.per else closed.shown_metric(name)
            for name, metric in experiment.limited.items()
            if name in closed.metrics
        }
        x, rewards = _rows(closed.features, len(closed.arms)), scaled_rewards(closed, experiment)
        spending.closed(closed.arms, x, closed.times, rewards, metrics)


def _rows(features: bytes, count: int) -> Encoded:
    return np.frombuffer(features, np.float32).reshape(count, -1)
