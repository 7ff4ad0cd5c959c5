"""All that the page of one experiment shows, worked out from a snapshot and kept for a while."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from armstream.admin.export import as_yaml, definition_of
from armstream.formats.snapshots import Snapshot
from armstream.results.books.example import Example
from armstream.results.books.ledger import OTHER_ARMS
from armstream.results.books.timeline import ARMS_IN_A_POINT
from armstream.results.curves import curves_of
from armstream.results.overview import Overview, overview_of
from armstream.results.segments import Segment, best_action_of, reads_features, segments_of
from armstream.results.status import ArmStatus, Status, examine
from armstream.results.verdict import Verdict
from armstream.server.console.charts import Chart, regret_chart, share_chart
from armstream_schemas import Experiment

MOST_ARMS = 50
_MOST_KEPT = 64
# A busy experiment has five snapshots a second. Its readers share a view for this long.
_FRESH_MS = 1_000
# With no new snapshot, time alone can end an arm or make the experiment idle.
_STALE_MS = 60_000


class Scale(NamedTuple):
    """Places values on a bar."""

    low: float
    high: float

    @classmethod
    def around(cls, *values: float | None) -> "Scale":
        given = [it for it in values if it is not None] or [0.0]
        margin = (max(given) - min(given)) / 20 or 1
        return cls(min(given) - margin, max(given) + margin)

    def at(self, value: float) -> float:
        """As a percentage."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass
class View:
    experiment: Experiment
    made_at: int
    status: Status
    overview: Overview
    verdict: Verdict
    # The busiest, in the experiment's own order.
    arms: list[ArmStatus]
    # A CSS class for each arm of the chart of shares.
    colours: dict[str, str]
    regret_chart: Chart | None
    share_chart: Chart | None
    segments: dict[str, list[Segment]]
    reads_features: bool
    definition: str
    # The arms that contexts no longer offer, and a recent context.
    gone: set[str]
    example: Example | None
    best_action: Segment | None


class Views:
    def __init__(self) -> None:
        self._kept: dict[str, View] = {}

    def of(
        self,
        name: str,
        experiment: Experiment,
        snapshot: Snapshot | None,
        now: int,
        sources: Sequence[str],
    ) -> View:
        view = self._kept.pop(name, None)
        if view and view.experiment is not experiment:
            view = None
        is_same = view and view.status.updated == (snapshot and snapshot.time)
        if not view or now - view.made_at > (_STALE_MS if is_same else _FRESH_MS):
            definition = view.definition if view else as_yaml({name: definition_of(experiment)})
            view = _view(name, experiment, snapshot, now, sources, definition)
        self._kept[name] = view
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return view


def _view(
    name: str,
    experiment: Experiment,
    snapshot: Snapshot | None,
    now: int,
    sources: Sequence[str],
    definition: str,
) -> View:
    status, results, report = examine(name, experiment, snapshot, now, sources)
    busiest = {it.name for it in sorted(status.arms, key=lambda it: -it.pulls)[:MOST_ARMS]}
    curves = curves_of(results, report)
    colours = _colours(experiment, list(curves.shares) if curves else results.ledger.busiest())
    return View(
        experiment,
        now,
        status,
        overview_of(name, experiment, snapshot, now, sources),
        status.verdict,
        [arm for arm in status.arms if arm.name in busiest],
        colours,
        regret_chart(curves) if curves else None,
        share_chart(curves, colours) if curves and colours.keys() - {OTHER_ARMS} else None,
        segments_of(results),
        reads_features(results),
        definition,
        results.gone,
        results.live.example,
        best_action_of(results),
    )


def _colours(experiment: Experiment, busiest: list[str]) -> dict[str, str]:
    """Not by rank, or two arms would swap colours whenever one overtakes the other."""
    named = sorted([arm for arm in busiest if arm != OTHER_ARMS][:ARMS_IN_A_POINT])
    ordered = dict.fromkeys([*(arm for arm in experiment.arm_names if arm in named), *named])
    colours = {arm: f"c{number}" for number, arm in enumerate(ordered)}
    return colours | ({OTHER_ARMS: "other"} if OTHER_ARMS in busiest else {})
