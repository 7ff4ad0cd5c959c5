"""The bytes that a round adds to each topic, in steady traffic and on a backlog."""

from statistics import median

from benchmarks.speed.contestants import CONTESTANTS
from benchmarks.speed.driver import driving
from benchmarks.speed.tables import number, spread, table
from testkit.topics import configure

TOPICS = ("contexts", "rewards", "decisions", "outcomes", "state", "updates", "policies", "relay")
POLICIES = {"thompson": "armstream", "kernel-ucb": "armstream-kernel-ucb"}
RATE = 1_000


def measure(bench):
    figures = {}
    for policy, name in POLICIES.items():
        with driving(bench, CONTESTANTS[name]) as driver:
            stop_compaction(driver.contestant.connection)
            driver.backlog(bench.size(10_000))
            figures[policy] = _loads(bench, driver)
    return figures


def _loads(bench, driver):
    seconds, size = bench.seconds(5), bench.size(50_000)
    topics = driver.contestant.connection.topics

    def sizes():
        return [bench.bytes_on_disk(getattr(topics, topic)) for topic in TOPICS]

    def added(rounds, play, *arguments):
        figures = {topic: [] for topic in TOPICS}
        for _ in range(bench.runs):
            before = sizes()
            play(*arguments)
            for topic, old, new in zip(TOPICS, before, sizes(), strict=True):
                figures[topic].append((new - old) / rounds)
        return figures

    return {
        "steady": added(RATE * seconds, driver.steady, RATE, [seconds]),
        "backlog": added(size, driver.backlog, size),
    }


def stop_compaction(connection):
    """So that a topic's growth on disk is what was written to it."""
    lags = dict.fromkeys(("min.compaction.lag.ms", "max.compaction.lag.ms"), "86400000")
    for topic in connection.topics.state, connection.topics.policies:
        configure(connection, topic, lags)


def total(load):
    return sum(map(median, load.values()))


def report(figures):
    columns = {
        f"{policy}, {f'{RATE:,} a second' if kind == 'steady' else kind}": load
        for policy, loads in figures.items()
        for kind, load in loads.items()
    }
    rows = [[f"`{topic}`", *(spread(it[topic]) for it in columns.values())] for topic in TOPICS]
    totals = ["All", *(number(total(load)) for load in columns.values())]
    return table(["Bytes a round", *columns], [*rows, totals])
