import asyncio
import inspect

import pytest

from armstream.runtime import pace, runner
from testkit.memory import MemoryKafka


def pytest_pyfunc_call(pyfuncitem):
    """Run a test that is a coroutine."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        asyncio.run(
            test(**{it: pyfuncitem.funcargs[it] for it in inspect.signature(test).parameters})
        )
        return True


@pytest.fixture
def kafka(monkeypatch):
    """Has the experiment `e`, whose rewards close their decisions."""
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(runner, "_LAZY_SECONDS", 0.01)
    # So that a slow machine changes the size of no step.
    monkeypatch.setattr(pace, "STEP_SECONDS", 1e6)
    kafka = MemoryKafka()
    kafka.apply(reward={"window": "1h", "learn": "on_reward", "default": None})
    return kafka
