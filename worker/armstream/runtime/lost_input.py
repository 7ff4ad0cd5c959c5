"""Input that is gone stops the worker, unless the user has said to go on."""

from armstream.runtime.feed import Feed
from armstream.runtime.observe import logs
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.transport import Partition, Transport
from armstream_schemas import ArmstreamError


async def go_past_loss(
    at: Partition, feed: Feed, transport: Transport, settings: WorkerSettings
) -> None:
    """Move the feed to the oldest record that is left, or raise ArmstreamError."""
    topic, number = at
    await transport.refresh()
    if feed.is_remade(topic):
        _report(topic, "it was deleted and made again, with any records not yet read", settings)
        feed.forget(topic)
        return
    position = feed.positions[at]
    if position < (start := (await transport.offsets([at], "start"))[at]):
        cause = f"retention removed offsets {position} to {start - 1} before they were read"
    elif position > (await transport.offsets([at], "high"))[at]:
        cause = f"it ends before offset {position}, so it was truncated or made again"
    else:
        return  # A new leader was still catching up.
    _report(f"{topic} partition {number}", cause, settings)
    await feed.open([at])


def _report(place: str, cause: str, settings: WorkerSettings) -> None:
    if not settings.skip_lost_input:
        raise ArmstreamError(
            f"{place}: {cause}; to go on from its oldest record, start once with --skip-lost-input"
        )
    logs.warning(f"skipped lost input of {place}", cause=cause)
