"""`armstream`, but a restore reads one batch a second, and a commit of decisions never ends."""

import asyncio

from armstream.cli.main import main
from armstream.runtime.kafka import fetcher
from armstream.runtime.kafka.writer import Writer

fetch, commit = fetcher.Fetcher.fetch, Writer.commit


async def fetch_slowly(self, *arguments, **options):
    if any(topic.endswith(".state") for topic, _ in self.positions):
        await asyncio.sleep(1)
    return await fetch(self, *arguments, **options)


async def hang_on_decisions(self, out):
    if out.decisions:
        await asyncio.Event().wait()
    return await commit(self, out)


if __name__ == "__main__":
    fetcher._PARTITION_BYTES = 1
    fetcher.Fetcher.fetch, Writer.commit = fetch_slowly, hang_on_decisions
    main()
