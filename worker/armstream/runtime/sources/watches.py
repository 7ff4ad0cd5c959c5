"""Keep a watch on each source that is in force."""

import asyncio

from armstream.decide.catalog import Catalog
from armstream.runtime.progress import Progress
from armstream.runtime.sources.watch import Access, Watch

_LOOK_SECONDS = 0.2


class Watches:
    """A watch on each source in force. `current` is replaced whole, so any thread may walk it."""

    def __init__(self, catalog: Catalog, access: Access, progress: Progress) -> None:
        self.current: dict[str, Watch] = {}
        self._catalog = catalog
        self._access = access
        self._progress = progress
        self._tasks: dict[Watch, asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            while True:
                self.update()
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await self._access.registry.close()

    def update(self) -> None:
        """Bring `current` into line with the catalog."""
        sources = self._catalog.sources
        kept = {
            name: watch for name, watch in self.current.items() if watch.stored is sources.get(name)
        }
        if len(kept) == len(self.current) == len(sources):
            return
        for name in self.current.keys() - kept.keys():
            self._tasks.pop(self.current[name]).cancel()
            self._progress.source_times.pop(name, None)
        for name in sources.keys() - kept.keys():
            watch = kept[name] = Watch(name, self._catalog, self._access, self._progress)
            self._tasks[watch] = asyncio.create_task(watch.run())
        self.current = kept
