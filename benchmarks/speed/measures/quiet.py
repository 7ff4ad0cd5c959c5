"""The bytes that one quiet experiment with a large model writes to `policies`."""

from benchmarks.speed.bench import progress
from benchmarks.speed.contestants import CONTESTANTS
from benchmarks.speed.driver import driving
from benchmarks.speed.measures.volume import stop_compaction
from benchmarks.speed.tables import number, spread, table

RATE = 5
# Such a model is written whole about once a minute, so a shorter run might leave that out.
SECONDS = 65


def measure(bench):
    """The first run starts with the experiment. Kafka's own headers and markers count."""
    rates, seconds = [], bench.seconds(SECONDS)
    with driving(bench, CONTESTANTS["armstream-kernel-ucb"]) as driver:
        connection = driver.contestant.connection
        driver.contestant.worker.ready()
        stop_compaction(connection)
        for _ in range(bench.runs):
            before = bench.bytes_on_disk(connection.topics.policies)
            driver.steady(RATE, [seconds])
            rates.append((bench.bytes_on_disk(connection.topics.policies) - before) / seconds / 1e3)
            progress(f"{number(rates[-1])} kB a second")
    return {"rates": rates}


def report(figures):
    return table(
        [f"At {RATE} decisions a second", "kB a second to `policies`"],
        [["`kernel-ucb`, 10 arms and 8 features", spread(figures["rates"])]],
    )
