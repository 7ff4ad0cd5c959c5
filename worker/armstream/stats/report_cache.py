"""Reports for /metrics, kept between scrapes so that many experiments cannot make one time out."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from armstream.formats.snapshots import Snapshot
from armstream.stats.report import Report, quick_report, report
from armstream_schemas import Experiment

ESTIMATE_SECONDS = 0.25


class _Kept(NamedTuple):
    experiment: Experiment
    lineage: str
    report: Report
    scrape: int

    def is_of(self, experiment: Experiment, snapshot: Snapshot) -> bool:
        same_model = (self.report.model, self.report.time) == (snapshot.version, snapshot.time)
        return same_model and self.experiment is experiment


class Reports:
    """Totals and lift are always current. Regret estimates are renewed in turns, oldest first."""

    def __init__(self, cpu_seconds: Callable[[], float]) -> None:
        self._cpu_seconds = cpu_seconds
        self._kept: dict[str, _Kept] = {}
        self._scrapes = 0

    def scrape(self, owned: Mapping[str, tuple[Experiment, Snapshot]]) -> list[Report]:
        """It works on a copy of what is kept, so two scrapes may overlap."""
        self._scrapes += 1
        deadline = self._cpu_seconds() + ESTIMATE_SECONDS
        kept = {
            name: it
            for name, it in self._kept.items()
            if name in owned and owned[name][1].lineage == it.lineage
        }
        reports = {}
        for name in sorted(owned, key=lambda name: kept[name].scrape if name in kept else 0):
            (experiment, snapshot), last = owned[name], kept.get(name)
            if last and last.is_of(experiment, snapshot):
                reports[name] = last.report
            elif self._cpu_seconds() < deadline:
                reports[name] = report(name, experiment, snapshot)
                kept[name] = _Kept(experiment, snapshot.lineage, reports[name], self._scrapes)
            else:
                earlier = last.report if last else None
                reports[name] = quick_report(name, experiment, snapshot, earlier)
        self._kept = kept
        return [reports[name] for name in owned]
