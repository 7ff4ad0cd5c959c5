"""Name in the log each model that cannot be opened."""

import asyncio

from armstream.decide.store import ModelStore
from armstream.runtime.observe import logs


async def log_unreadable(models: ModelStore) -> None:
    """Once for each, however many of its records are refused."""
    known: dict[str, str] = {}
    while True:
        before, known = known, models.unreadable
        for name in known.keys() - before.keys():
            logs.warning(f"cannot open the model of {name}", experiment=name, cause=known[name])
        await asyncio.sleep(1)
