"""`armstream`, but a restore reads one batch a second, and a commit of decisions never ends."""

import asyncio

from armstream.cli.main import main
from armstream.runtime.kafka import fetcher
from armstream.runtime.kafka.producer import Producer

fetch, commit = fetcher.Fetcher.fetch, Producer.commit


async def fetch_slowly(self, wanted, *arguments, **options):
    if any(topic.endswith(".state") for topic, _ in wanted):
        await asyncio.sleep(1)
    return await fetch(self, wanted, *arguments, **options)


async def hang_on_decisions(self, records):
    if any(topic.endswith(".decisions") for topic, _ in records):
        await asyncio.Event().wait()
    return await commit(self, records)


if __name__ == "__main__":
    fetcher._PARTITION_BYTES = 1
    fetcher.Fetcher.fetch, Producer.commit = fetch_slowly, hang_on_decisions
    main()
