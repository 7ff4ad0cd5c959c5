"""The project's targets for speed and memory, and whether the measured figures meet them."""

import operator
from statistics import median

from benchmarks.speed.contestants import EARLIER
from benchmarks.speed.measures import (
    experiments,
    latency,
    restore,
    shapes,
    soak,
    sources,
    throughput,
)
from benchmarks.speed.tables import number, table

_MEETS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


def report(results):
    """`results` has the figures of each measure by name. Only what was measured is judged."""
    rows = []
    for name, targets in _TARGETS.items():
        for text, value, relation, bound in targets(results[name]) if name in results else ():
            verdict = "met" if _MEETS[relation](value, bound) else "**missed**"
            rows.append([text, f"{relation} {number(bound)}", number(value), verdict])
    return table(["Measure", "Target", "Result", "Verdict"], rows) if rows else None


def _over(values, others):
    return median(values) / median(others)


def _throughput(figures):
    for ours, peer, bound in (
        ("armstream", "kafka-streams", 2.5),
        ("armstream", "kafka-streams-memory", 1),
        ("armstream-kernel-ucb", "kafka-streams", 1.8),
    ):
        if ours in figures and peer in figures:
            value = throughput.worse_ratio(figures[ours], figures[peer])
            yield f"Rounds per CPU second, {ours} ÷ {peer}", value, "at least", bound


def _latency(figures):
    for rate in sorted(latency.SPELLS):
        ours, peer = map(figures[str(rate)].get, ("armstream", "kafka-streams"))
        for key, text, bound in (("p50", "p50", 0.5), ("p99", "p99", 0.5), ("cpu", "CPU", 2)):
            if ours and peer:
                value = _over(ours[key], peer[key])
                yield f"{text} at {rate:,} a second ÷ kafka-streams", value, "at most", bound
        if ours and (earlier := figures[str(rate)].get(EARLIER)):
            for key in "p50", "p99":
                value = _over(ours[key], earlier[key])
                yield f"{key} at {rate:,} a second ÷ {EARLIER}", value, "at most", 1
    rate, peer = latency.QUIET_RATE, latency.PEER
    if {"armstream", peer} <= (quiet := figures[str(rate)]).keys():
        value = _over(quiet["armstream"]["cpu"], quiet[peer]["cpu"])
        yield f"CPU at {rate} a second ÷ {peer}", value, "at most", 1.5
    if latency.CLIENT in figures:
        yield "`Client.decide` p50 over that p50, ms", latency.client_extra(figures), "at most", 5


def _propagation(figures):
    yield "Outcome to model in use, longest, ms", max(figures["longest"]), "under", 1_000


def _pending(figures):
    many, kept = f"{figures['many']:,} pending", _over(figures["with_many"], figures["with_few"])
    yield f"Bytes a decision at {many}", figures["bytes"], "at most", 300
    yield f"Throughput at {many} ÷ at {figures['few']:,}", kept, "at least", 0.8


def _restore(figures):
    ours, earlier = figures["armstream"], figures.get(EARLIER)
    value = _over(ours["restore"], ours["make"])
    yield f"Time to restore {figures['pending']:,} decisions ÷ to make them", value, "under", 0.25
    for key in ("restore", "empty", "made", "restored") if earlier else ():
        yield f"{restore.ROWS[key]} ÷ {EARLIER}", _over(ours[key], earlier[key]), "at most", 1


def _many(figures):
    value = _over(figures["many"]["rates"], figures["one"]["rates"])
    yield "1,000 busy experiments ÷ one", value, "at least", 0.6
    yield "Their oldest model, s", median(figures["age"]), "at most", 2


def _quiet(figures):
    yield "A quiet `kernel-ucb`, kB a second to `policies`", median(figures["rates"]), "at most", 20


def _shapes(figures):
    for shape, other, bound in (
        (shapes.OFFERS, shapes.PLAIN, 1 / 3),
        (shapes.NO_KEYS, shapes.PLAIN, 1 / 2),
        (shapes.MANY_ARMS, shapes.PLAIN, 1 / 3),
        (shapes.METRICS, shapes.PLAIN, 2 / 3),
    ):
        yield f"{shape} ÷ {other}", _over(figures[shape], figures[other]), "at least", bound


def _sources(figures):
    rates, sizes = figures["rates"], figures["bytes"]
    for name, other, bound in (
        (sources.JSON, sources.BY_ID, 1 / 2),
        (sources.AVRO, sources.BY_ID, 1 / 3),
        (sources.HOT, sources.JSON, 0.9),
    ):
        yield f"{name} ÷ {other}", _over(rates[name], rates[other]), "at least", bound
    more = sizes[sources.BY_UNIT] - sizes[sources.BY_ID]
    yield "Bytes more for a pending decision, by unit", more, "at most", 150


def _experiments(figures):
    value = figures[experiments.MANY][0] / figures[experiments.FEW][0]
    yield "CPU for the same contexts, 10,000 experiments ÷ 1,000", value, "at most", 5


def _idle(figures):
    yield "Idle worker, % of a core", median(figures["cpu"]), "under", 5
    yield "Idle worker, transactions", max(figures["transactions"]), "at most", 0


def _soak(figures):
    for key, text, bound in (
        ("memory", "memory", 1.05),
        ("state", "`state`", 1.1),
        ("policies", "`policies`", 1.1),
    ):
        value = soak.growth(figures, key)
        yield f"Soak, {text}: last quarter ÷ the one before", value, "at most", bound


_TARGETS = {
    "throughput": _throughput,
    "latency": _latency,
    "propagation": _propagation,
    "pending": _pending,
    "restore": _restore,
    "many": _many,
    "quiet": _quiet,
    "shapes": _shapes,
    "sources": _sources,
    "experiments": _experiments,
    "idle": _idle,
    "soak": _soak,
}
