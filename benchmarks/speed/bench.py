"""What every measure is handed: the broker and the user's choices."""

import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from testkit.kafka import FAST_JVM, Cluster
from testkit.topics import admin

SLOTS = 4


@dataclass
class Bench:
    runs: int
    scale: float
    contestants: list[str] | None
    # The folder of an earlier release, to measure beside this one.
    earlier: Path | None = None
    cleanup: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def cluster(self):
        # The cleaner looks for work as often as Kafka's default says.
        cluster = Cluster(jvm=FAST_JVM, properties={"log.cleaner.backoff.ms": 15_000})
        return self.cleanup.enter_context(cluster)

    def chosen(self, usual, also=()):
        """Which of the contestants that a measure can run it should run."""
        if self.contestants is None:
            return list(usual)
        return [name for name in (*usual, *also) if name in self.contestants]

    def size(self, count):
        return max(round(count * self.scale), 100)

    def seconds(self, seconds):
        return max(seconds * self.scale, 3)

    @contextmanager
    def topics(self, slots=SLOTS):
        """A connection with topics of its own, which are deleted afterwards."""
        connection = self.cluster.connection(slots)
        try:
            yield connection
        finally:
            client = admin(connection)
            names = client.list_topics(timeout=30).topics
            ours = [name for name in names if name.startswith(connection.prefix)]
            for deletion in client.delete_topics(ours).values():
                deletion.result()

    def bytes_on_disk(self, topic):
        """The size of a topic's log segments."""
        total = 0
        for segment in self.cluster.folder.glob(f"data-0/{topic}-*/*.log"):
            try:
                total += segment.stat().st_size
            except FileNotFoundError:  # the cleaner was quicker
                continue
        return total


def progress(text):
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.stderr, flush=True)
