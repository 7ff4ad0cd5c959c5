"""Every metric that the server exports. The table in docs/http.md repeats this list."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family

from armstream.runtime.observe.metric_list import Metric
from armstream_producers import AsyncClient, RefusedError

METRICS = REQUESTS, REQUEST_TIME, MODEL_AGE, DROPPED = (
    Metric(
        "armstream_server_requests_total", "counter", ("route", "status"),
        "Requests answered. `route` is the path as the table of routes has it, or `other`.",
    ),
    Metric(
        "armstream_server_request_seconds", "histogram", ("route",),
        "From a request's headers to its answer.",
    ),
    Metric(
        "armstream_server_model_age_seconds", "gauge", ("experiment",),
        "Time since the server last knew the model to be current.",
    ),
    Metric(
        "armstream_server_dropped_total", "counter", (),
        "Events that were given up before Kafka had them.",
    ),
)  # fmt: skip

_BUCKETS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)


class Metrics:
    """Counts requests as they end, and asks the client for the rest at each scrape."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        # By `time.monotonic`: when an application last asked for a decision, or sent a reward.
        self.last_decision = -math.inf
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        requests = Counter(REQUESTS.name, REQUESTS.meaning, REQUESTS.labels, registry=self.registry)
        times = Histogram(
            REQUEST_TIME.name,
            REQUEST_TIME.meaning,
            REQUEST_TIME.labels,
            registry=self.registry,
            buckets=_BUCKETS,
        )
        # Finding a series by its labels costs more than adding to it.
        self._requests, self._times = cache(requests.labels), cache(times.labels)

    def count(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._times(route).observe(seconds)

    def collect(self) -> Iterator[Family]:
        ages = GaugeMetricFamily(MODEL_AGE.name, MODEL_AGE.meaning, labels=MODEL_AGE.labels)
        experiments, _ = self._client.state()
        for name in experiments:
            with suppress(RefusedError):  # It has just been deleted.
                ages.add_metric([name], self._client.model_age(name))
        yield ages
        yield CounterMetricFamily(DROPPED.name, DROPPED.meaning, self._client.dropped)
