"""Reports for /metrics, kept between scrapes so that many experiments cannot make one time out."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from armstream.formats.snapshots import Snapshot
from armstream.results.report import Report, quick_report, report
from armstream_schemas import ArmstreamError, Experiment

ESTIMATE_SECONDS = 0.25

CannotOpen = Callable[[str, Snapshot, ArmstreamError], None]


class _Kept(NamedTuple):
    experiment: Experiment
    lineage: str
    report: Report
    # The scrape in which its estimates were made, and whether they are of this very snapshot.
    scrape: int
    is_whole: bool

    def is_of(self, experiment: Experiment, snapshot: Snapshot) -> bool:
        same_model = (self.report.model, self.report.time) == (snapshot.version, snapshot.time)
        return same_model and self.experiment is experiment


class ReportCache:
    """Totals and lift are always current. Regret estimates are renewed in turns, oldest first."""

    def __init__(
        self, cpu_seconds: Callable[[], float], cannot_open: CannotOpen = lambda *_: None
    ) -> None:
        self._cannot_open = cannot_open
        self._cpu_seconds = cpu_seconds
        self._kept: dict[str, _Kept] = {}
        self._scrapes = 0

    def scrape(self, owned: Mapping[str, tuple[Experiment, Snapshot]]) -> list[Report]:
        """It works on a copy of what is kept, so two scrapes may overlap.

        An experiment whose snapshot cannot be opened is left out, and `cannot_open` is told.
        """
        self._scrapes += 1
        deadline = self._cpu_seconds() + ESTIMATE_SECONDS
        kept = {
            name: it
            for name, it in self._kept.items()
            if name in owned and owned[name][1].lineage == it.lineage
        }
        for name in sorted(owned, key=lambda name: kept[name].scrape if name in kept else 0):
            (experiment, snapshot), last = owned[name], kept.pop(name, None)
            try:
                kept[name] = self._renewed(name, experiment, snapshot, last, deadline)
            except ArmstreamError as error:
                self._cannot_open(name, snapshot, error)
        self._kept = kept
        return [kept[name].report for name in owned if name in kept]

    def _renewed(
        self,
        name: str,
        experiment: Experiment,
        snapshot: Snapshot,
        last: _Kept | None,
        deadline: float,
    ) -> _Kept:
        same = last if last and last.is_of(experiment, snapshot) else None
        if same and same.is_whole:
            return same
        if self._cpu_seconds() < deadline:
            whole = report(name, experiment, snapshot)
            return _Kept(experiment, snapshot.lineage, whole, self._scrapes, is_whole=True)
        if same:
            return same
        quick = quick_report(name, experiment, snapshot, last.report if last else None)
        return _Kept(
            experiment, snapshot.lineage, quick, last.scrape if last else 0, is_whole=False
        )
