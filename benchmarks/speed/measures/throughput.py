"""Rounds per CPU second on a backlog, beside the peers, with the rewards in two orders."""

from functools import partial
from statistics import median

from benchmarks.speed.bench import progress
from benchmarks.speed.contestants import CONTESTANTS
from benchmarks.speed.driver import driving
from benchmarks.speed.tables import spread, table

# Rounds in a wave. Slow peers get fewer, which is easier for them: fewer are pending at once.
WAVES = {
    "armstream": 600_000,
    "armstream-kernel-ucb": 600_000,
    "kafka-streams": 600_000,
    "kafka-streams-memory": 600_000,
}
ON_REQUEST = {"armstream-ucb-tree": 600_000, "quix": 50_000, "faust": 5_000}
ORDERS = {"Rewards after all decisions": False, "Each reward after its context": True}
PEERS = "kafka-streams", "kafka-streams-memory"
# When both topics appear at once, Kafka Streams could read a reward before its context, and drop
# it. With this setting it first waits for a topic that seems empty.
_IN_ORDER = ["max.task.idle.ms=1000"]
# These read their two topics with no regard to time, so they would drop an early reward.
_FIRST_ORDER_ONLY = "quix", "faust"


def measure(bench):
    figures = {}
    for name in bench.chosen(WAVES, ON_REQUEST):
        size = bench.size((WAVES | ON_REQUEST)[name])
        orders = list(ORDERS.items())[: 1 if name in _FIRST_ORDER_ONLY else None]
        start = CONTESTANTS[name]
        if name in PEERS:
            start = partial(start, settings=_IN_ORDER)
        with driving(bench, start) as driver:
            driver.teach()
            # Not counted. A JVM needs about this many rounds to compile its hot paths.
            driver.backlog(size if name in PEERS else size // 10)
            figures[name] = {
                order: [driver.throughput(size, interleaved=it) for _ in range(bench.runs)]
                for order, it in orders
            }
        progress(f"{name}: {', then '.join(map(spread, figures[name].values()))}")
    return figures


def worse_ratio(ours, peer):
    """In the order that favours the peer."""
    return min(median(ours[order]) / median(peer[order]) for order in ours.keys() & peer.keys())


def report(figures):
    peers = [name for name in PEERS if name in figures]
    return table(
        ["Rounds per CPU second", *ORDERS, *(f"÷ {name}, worse order" for name in peers)],
        [
            [
                name,
                *(spread(it[order]) if order in it else "-" for order in ORDERS),
                *(f"{worse_ratio(it, figures[peer]):.2f}" for peer in peers),
            ]
            for name, it in figures.items()
        ],
    )
