"""Gather the metrics for a scrape. This runs in the HTTP thread, so it copies what it walks."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from armstream.engine.outbox import Counted
from armstream.formats.updates import Fate
from armstream.results.changes import in_force
from armstream.results.limits import limits_of
from armstream.results.problems import PROBLEMS_STAND_MS, problems_of
from armstream.results.report import Report
from armstream.results.report_cache import ReportCache
from armstream.results.results import Results
from armstream.runtime.clock import now_ms
from armstream.runtime.observe import metric_list as m
from armstream.runtime.observe.exposition import Lines, Sample, histogram_lines, lines_of, page
from armstream.runtime.runner import Runner
from armstream.runtime.services import Services
from armstream_schemas import ArmstreamError, slot_of

# An idle follower hears from Kafka every second, of what was there a second before.
_LEAST_TRUST_SECONDS = 3

_COUNTERS: dict[Counted, m.Metric] = {
    "decisions": m.DECISIONS,
    "outcomes": m.OUTCOMES,
    "dead_letters": m.DEAD_LETTERS,
    "duplicates": m.DUPLICATES,
    "relayed": m.RELAYED,
    "unreadable_features": m.UNREADABLE_FEATURES,
}


class Metrics:
    def __init__(self, services: Services, runners: Mapping[int, Runner]) -> None:
        self._services = services
        self._runners = runners
        self._reports = ReportCache(time.thread_time, services.shared.models.cannot_open)
        self._rendered: dict[str, tuple[Report, object, Lines]] = {}
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)

    def render(self) -> str:
        runners, counters = list(self._runners.values()), self._services.counters
        working = sum(bool(runner.slot) for runner in runners)
        # The time comes first, as newer snapshots arrive while many reports are worked out.
        now, reports = now_ms(), self._owned_reports(runners)
        samples = [
            (m.SLOTS, ("working",), working),
            (m.SLOTS, ("restoring",), len(runners) - working),
            *self._counts(),
            *self._sources(),
            *((m.MODEL_UNREADABLE, (it,), 1) for it in self._services.shared.models.unreadable),
            *(sample for runner in runners for sample in self._slot(runner)),
            *((m.MODEL_AGE, (it.experiment,), max(now - it.time, 0) / 1000) for it in reports),
        ]
        parts = [
            lines_of(samples),
            *self._report_lines(reports, now),
            histogram_lines(m.DECISION_LATENCY, counters.decision_latency),
            histogram_lines(m.REWARD_DELAY, counters.reward_delay),
            histogram_lines(m.COMMIT_TIME, counters.commit_time),
        ]
        return "".join([*page(parts), generate_latest(self._process).decode()]).rstrip()

    def _counts(self) -> Iterator[Sample]:
        counters, entries = self._services.counters, self._services.shared.catalog.entries
        yield m.RESTORES, (), counters.restores
        for (what, labels), count in dict(counters.counts).items():
            metric = _COUNTERS[what]
            if metric.labels[0] != "experiment" or labels[0] in entries:
                yield metric, labels, count

    def _sources(self) -> Iterator[Sample]:
        times = self._services.progress.watermarks.current.sources
        for name, watch in self._services.sources.current.items():
            yield m.SOURCE_STUCK, (name,), bool(watch.problems)
            yield m.SOURCE_LAG, (name,), watch.lag
            yield m.SOURCE_AGE, (name,), (now_ms() - (times.get(name) or watch.began)) / 1000

    def _slot(self, runner: Runner) -> Iterator[Sample]:
        slot, inputs, progress = runner.slot, runner.inputs, self._services.progress
        label, done, ends = (str(runner.number),), runner.done, progress.ends
        # A slot whose commits fail is restoring much of the time, and its lag matters most then.
        for role in ("contexts", "rewards", "relay", "updates") if done else ():
            topic = getattr(self._services.settings.topics, role)
            lags = [ends.get(at, 0) - offset for at, offset in done.items() if at[0] == topic]
            yield m.INPUT_LAG, (*label, role), sum(lag for lag in lags if lag > 0)
        if slot is None or inputs is None:
            return
        yield m.PENDING, label, slot.shard.windows.pending
        yield m.WAITING, label, len(slot.shard.waiting)
        yield m.PAUSED, label, inputs.paused
        yield m.RESTORE_TIME, label, runner.restore_seconds
        watermark = progress.watermarks.current.rewards or progress.started
        yield m.WATERMARK_AGE, label, (now_ms() - watermark) / 1000

    def _owned_reports(self, runners: list[Runner]) -> list[Report]:
        shared, owned = self._services.shared, {}
        slots = {runner.number for runner in runners if self._is_current(runner)}
        for name, entry in dict(shared.catalog.entries).items():
            snapshot = shared.snapshots.of(name, entry.terms.lineage)
            if snapshot and slot_of(name.encode(), shared.slots) in slots:
                owned[name] = entry.experiment, snapshot
        return self._reports.scrape(owned)

    def _is_current(self, runner: Runner) -> bool:
        """After a freeze or a cut, another worker may have taken the slot and learned more."""
        sure_at = max(runner.last_commit, self._services.follower.complete_at())
        trust = max(self._services.settings.group_timeout_ms / 1000, _LEAST_TRUST_SECONDS)
        return bool(runner.slot) and time.monotonic() - sure_at < trust

    def _report_lines(self, reports: list[Report], now: int) -> list[Lines]:
        """A report is written out once, however many scrapes show it, until its problems age."""
        rendered = {}
        for report in reports:
            name = report.experiment
            basis = self._services.shared.catalog.sources_of(name), now // PROBLEMS_STAND_MS
            last = self._rendered.get(name)
            if last is None or last[0] is not report or last[1] != basis:
                last = report, basis, lines_of([*_experiment(report), *self._problems(name, now)])
            rendered[name] = last
        self._rendered = rendered
        limits = [sample for name in rendered for sample in self._limits(name, now)]
        return [*(lines for *_, lines in rendered.values()), lines_of(limits)]

    def _limits(self, name: str, now: int) -> Iterator[Sample]:
        """These are never kept between scrapes, because a period ends without a new snapshot."""
        shared = self._services.shared
        entry = shared.catalog.entries.get(name)
        if entry and (snapshot := shared.snapshots.of(name, entry.terms.lineage)):
            for limit in limits_of(entry.experiment, snapshot.spends, now):
                yield m.LIMIT, (name, limit.metric), limit.at_most
                yield m.LIMIT_SPENT, (name, limit.metric), limit.spent
                yield m.LIMIT_REACHED, (name, limit.metric), limit.is_reached

    def _problems(self, name: str, now: int) -> Iterator[Sample]:
        shared = self._services.shared
        entry = shared.catalog.entries.get(name)
        if entry and (snapshot := shared.snapshots.of(name, entry.terms.lineage)):
            # A snapshot that has just turned unreadable has a metric of its own.
            with suppress(ArmstreamError):
                results = Results(entry.experiment, snapshot)
                low, high = entry.experiment.reward.bounds
                for arm, change in in_force(results).items():
                    # Anyone can send a new name under `arms: any`, so those are no labels.
                    if not (arm and entry.experiment.any_arms):
                        moved = (high - low) * (change.after - change.before)
                        yield m.REWARD_CHANGE, (name, arm or "", change.kind), moved
                for problem in problems_of(results, shared.catalog.sources_of(name), now):
                    yield m.PROBLEM, (name, problem.cause, problem.what), 1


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
        (m.ROLLOUT, it.rollout if it.rollout < 1 else None),
        (m.EXCLUDED_DECISIONS, it.excluded or None),
        (m.VOIDED_OUTCOMES, it.voided or None),
        (m.LIFT, it.lift),
        (m.LIFT_LOWER, it.lift_lower),
        (m.LIFT_UPPER, it.lift_upper),
        (m.LIFT_VERDICT, it.lift_verdict),
    ):
        yield metric, (name,), value
    if it.winner:
        yield m.WINNER, (name, *it.winner), 1
    yield m.REWARDS_JOINED, (name,), sum(fates.get("credited", 0) for fates in it.fates.values())
    yield m.REWARDS_DELAYED, (name,), sum(fates.get("delayed", 0) for fates in it.fates.values())
    # The source "" is armstream's own topics.
    for source in filter(None, it.fates):
        for fate in (fate for fate in get_args(Fate) if fate != "delayed"):
            yield m.SOURCE_RECORDS, (name, source, fate), it.fates[source].get(fate, 0)
    for arm in it.arms:
        yield m.ARM_PULLS, (name, arm.name), arm.pulls
        yield m.ARM_OUTCOMES, (name, arm.name), arm.outcomes
        yield m.ARM_REWARD_SUM, (name, arm.name), arm.reward_sum
        yield m.ARM_MEAN_REWARD, (name, arm.name), arm.mean_reward
    yield from _own_metrics(it)


def _own_metrics(report: Report) -> Iterator[Sample]:
    """The metrics and guards that the experiment declares."""
    for guard, has_stopped in report.guards.items():
        yield m.GUARD_STOPPED, (report.experiment, guard), has_stopped
    for metric in report.metrics:
        labels = report.experiment, metric.name
        for arm, figures in metric.arms.items():
            yield m.METRIC_MEAN, (*labels, arm), figures.mean
            yield m.METRIC_AMOUNT, (*labels, arm), figures.sum
        if lift := metric.lift:
            yield m.METRIC_LIFT, labels, lift.value
            yield m.METRIC_LIFT_LOWER, labels, lift.lower
            yield m.METRIC_LIFT_UPPER, labels, lift.upper
