"""Prometheus's text format. prometheus-client's writer takes seconds for many experiments."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client.utils import floatToGoString

from armstream.runtime.observe.counters import Histogram
from armstream.runtime.observe.metric_list import METRICS, Metric

# A sample whose value is None is left out.
Sample = tuple[Metric, tuple[str, ...], float | None]
# The lines of some samples, by the name of their metric.
Lines = dict[str, str]

_LABELS = {it.name: ",".join(f'{label}="%s"' for label in it.labels) for it in METRICS}
_TEMPLATES = {name: f"{name}{{{labels}}}" if labels else name for name, labels in _LABELS.items()}


def lines_of(samples: Iterable[Sample]) -> Lines:
    lines: defaultdict[str, list[str]] = defaultdict(list)
    for metric, labels, value in samples:
        if value is not None:
            series = _TEMPLATES[metric.name] % tuple(map(_escape, labels))
            lines[metric.name].append(f"{series} {float(value)}\n")
    return {name: "".join(texts) for name, texts in lines.items()}


def histogram_lines(metric: Metric, histogram: Histogram) -> Lines:
    name, counts = metric.name, histogram.cumulative
    buckets = zip(map(floatToGoString, histogram.bounds), counts, strict=True)
    text = "".join(f'{name}_bucket{{le="{bound}"}} {float(count)}\n' for bound, count in buckets)
    return {name: f"{text}{name}_count {float(counts[-1])}\n{name}_sum {histogram.total}\n"}


def page(parts: list[Lines]) -> Iterator[str]:
    """The format wants each metric's lines together, under its heading."""
    for name, kind, _, meaning in METRICS:
        if texts := [part[name] for part in parts if name in part]:
            yield f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"
            yield from texts


def _escape(label: str) -> str:
    return label.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
