"""A real broker for the tests that are marked `kafka`."""

import gc
import os

import pytest

from testkit.jars import missing_tools
from testkit.kafka import Cluster

# Before numpy loads: on small matrices, BLAS threads only burn CPU.
os.environ.setdefault("OMP_NUM_THREADS", "1")

_WHY_SKIPPED = "NOT TESTED ON KAFKA: a real broker needs Java 17 and Maven; missing: {}"


def pytest_collection_modifyitems(items):
    """Slow files first, so that the quick ones fill the gaps at the end."""
    slow = {item.path for item in items if item.get_closest_marker("kafka")}
    items.sort(key=lambda item: (item.path.parent.name != "kafka", item.path not in slow))


def pytest_collection_finish():
    """What is loaded by now stays to the end, so the garbage collector need not search it again."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("kafka") and (missing := missing_tools()):
        why = _WHY_SKIPPED.format(", ".join(missing))
        if os.environ.get("CI"):
            pytest.fail(why, pytrace=False)
        pytest.skip(why)


def pytest_terminal_summary(terminalreporter):
    if missing := missing_tools():
        terminalreporter.write_line(_WHY_SKIPPED.format(", ".join(missing)), red=True, bold=True)


@pytest.fixture(scope="session")
def cluster():
    """One broker, shared by the tests of this process. Start your own to kill it."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def connection(cluster):
    """A fresh prefix on the shared broker, with topics of 4 partitions."""
    return cluster.connection()
