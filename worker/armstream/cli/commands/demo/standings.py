"""How the race stands, as the worker's /metrics tells it."""

from collections import defaultdict
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families

from armstream.runtime.observe import metric_list


@dataclass
class Standing:
    policy: str
    outcomes: int = 0
    clicks: float = 0.0
    regret: float = 0.0
    pulls: dict[str, float] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])

    @property
    def click_rate(self) -> float:
        return self.clicks / max(self.outcomes, 1)


def update_standings(standings: dict[str, Standing], metrics_page: str) -> None:
    """`standings` are keyed by experiment."""
    values: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for family in text_string_to_metric_families(metrics_page):
        for sample in family.samples:
            part = sample.labels.get("arm") or sample.labels.get("kind", "")
            values[sample.name, sample.labels.get("experiment", "")][part] = sample.value
    for name, standing in standings.items():
        standing.pulls = values[metric_list.ARM_PULLS.name, name] or standing.pulls
        outcomes = round(sum(values[metric_list.ARM_OUTCOMES.name, name].values()))
        if outcomes > standing.outcomes:
            standing.outcomes = outcomes
            standing.clicks = sum(values[metric_list.ARM_REWARD_SUM.name, name].values())
            standing.regret = values[metric_list.REGRET.name, name].get("pseudo", 0.0)
            standing.curve.append((outcomes, standing.regret))
