"""Gather the metrics for a scrape. This runs in the HTTP thread, so it copies what it walks."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from armstream.engine.outbox import Counted
from armstream.runtime.clock import now_ms
from armstream.runtime.observe import metric_list as m
from armstream.runtime.runner import Runner, Services
from armstream.stats.report import Report
from armstream.stats.report_cache import Reports
from armstream_schemas import slot_of

Sample = tuple[m.Metric, tuple[str, ...], float | None]

_COUNTERS: dict[Counted, m.Metric] = {
    "decisions": m.DECISIONS,
    "outcomes": m.OUTCOMES,
    "dead_letters": m.DEAD_LETTERS,
    "duplicates": m.DUPLICATES,
    "relayed": m.RELAYED,
    "unreadable_features": m.UNREADABLE_FEATURES,
}


class Metrics(Collector):
    def __init__(self, services: Services, runners: Mapping[int, Runner]) -> None:
        self._services = services
        self._runners = runners
        self._reports = Reports(time.thread_time)

    def collect(self) -> Iterator[Metric]:
        kinds = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily}
        families = {
            metric: kinds[metric.kind](metric.name, metric.meaning, labels=metric.labels)
            for metric in m.METRICS
            if metric.kind in kinds
        }
        runners = dict(self._runners)
        working = {number for number, runner in runners.items() if runner.slot}
        samples = [
            (m.SLOTS, ("working",), len(working)),
            (m.SLOTS, ("restoring",), len(runners) - len(working)),
            *self._counts(),
            *(sample for runner in runners.values() for sample in self._slot(runner)),
            *(sample for it in self._owned_reports(working) for sample in _experiment(it)),
        ]
        for metric, labels, value in samples:
            if value is not None:
                families[metric].add_metric(labels, value)
        yield from (family for family in families.values() if family.samples)
        yield from self._histograms()

    def _counts(self) -> Iterator[Sample]:
        tally, entries = self._services.tally, self._services.shared.catalog.entries
        yield m.RESTORES, (), tally.restores
        for (what, labels), count in dict(tally.counts).items():
            metric = _COUNTERS[what]
            if metric.labels[0] != "experiment" or labels[0] in entries:
                yield metric, labels, count

    def _histograms(self) -> Iterator[Metric]:
        tally = self._services.tally
        for metric, histogram in (
            (m.DECISION_LATENCY, tally.decision_latency),
            (m.REWARD_DELAY, tally.reward_delay),
            (m.COMMIT_TIME, tally.commit_time),
        ):
            buckets = list(
                zip(map(floatToGoString, histogram.bounds), histogram.cumulative, strict=True)
            )
            yield HistogramMetricFamily(metric.name, metric.meaning, buckets, histogram.total)

    def _slot(self, runner: Runner) -> Iterator[Sample]:
        slot, inputs, progress = runner.slot, runner.inputs, self._services.progress
        if slot is None or inputs is None:
            return
        label = (str(runner.number),)
        yield m.PENDING, label, slot.shard.windows.pending
        yield m.WAITING, label, len(slot.shard.waiting)
        yield m.PAUSED, label, inputs.paused
        yield m.RESTORE_TIME, label, runner.restore_seconds
        watermark = progress.watermarks.current.rewards or progress.started
        yield m.WATERMARK_AGE, label, (now_ms() - watermark) / 1000
        positions, ends = dict(inputs.fetcher.positions), progress.ends
        for role in ("contexts", "rewards", "relay", "updates"):
            topic = getattr(self._services.settings.topics, role)
            lags = [ends.get(at, 0) - read for at, read in positions.items() if at[0] == topic]
            yield m.INPUT_LAG, (*label, role), sum(lag for lag in lags if lag > 0)

    def _owned_reports(self, working: set[int]) -> list[Report]:
        shared, owned = self._services.shared, {}
        for name, entry in dict(shared.catalog.entries).items():
            snapshot = shared.snapshots.latest.get(name)
            if (
                snapshot
                and snapshot.lineage == entry.terms.lineage
                and slot_of(name.encode(), shared.slots) in working
            ):
                owned[name] = entry.experiment, snapshot
        return self._reports.scrape(owned)


def _experiment(it: Report) -> Iterator[Sample]:
    name = it.experiment
    yield m.REGRET, (name, "pseudo"), it.pseudo_regret
    yield m.REGRET, (name, "raw"), it.raw_regret
    for metric, value in (
        (m.REGRET_ESTIMATE, it.regret_estimate),
        (m.REGRET_ESTIMATE_LOWER, it.regret_estimate_lower),
        (m.REGRET_ESTIMATE_UPPER, it.regret_estimate_upper),
        (m.REGRET_BOUND, it.regret_bound),
        (m.CLIPPED_REWARDS, it.clipped_rewards),
        (m.LIFT, it.lift),
        (m.LIFT_LOWER, it.lift_lower),
        (m.LIFT_UPPER, it.lift_upper),
        (m.MODEL_AGE, (now_ms() - it.time) / 1000),
    ):
        yield metric, (name,), value
    for arm in it.arms:
        yield m.ARM_PULLS, (name, arm.name), arm.pulls
        yield m.ARM_OUTCOMES, (name, arm.name), arm.outcomes
        yield m.ARM_REWARD_SUM, (name, arm.name), arm.reward_sum
