"""Add the limits and shares of `simulate`'s options to a world's experiment."""

from collections.abc import Iterator, Sequence
from typing import Any

from armstream_schemas.errors import ArmstreamError


def with_limits(given: dict[str, Any], options: Sequence[str]) -> dict[str, Any]:
    """Each option is as in "discount=0.02", or "discount=500/1d"."""
    metrics = dict(given.get("metrics", {}))
    for name, limit in _pairs("--at-most", options, list(metrics), "metric"):
        at_most, _, per = limit.partition("/")
        metrics[name] = {**metrics[name], "at_most": at_most, "per": per or None}
    return given | {"metrics": metrics} if options else given


def with_shares(given: dict[str, Any], key: str, options: Sequence[str]) -> dict[str, Any]:
    """`key` is min_share or max_share, and each option is as in "none=0.2"."""
    declared = given["arms"] if isinstance(given.get("arms"), list) else []
    spelt_out = (arm if isinstance(arm, dict) else {"name": arm} for arm in declared)
    arms = {str(arm["name"]): arm for arm in spelt_out}
    for name, share in _pairs(f"--{key.replace('_', '-')}", options, list(arms), "arm"):
        arms[name] = {**arms[name], key: share}
    return given | {"arms": list(arms.values())} if options else given


def _pairs(
    flag: str, options: Sequence[str], names: list[str], noun: str
) -> Iterator[tuple[str, str]]:
    for option in options:
        name, _, value = option.rpartition("=")
        if name not in names:
            declared = ", ".join(names[:10]) or "none"
            raise ArmstreamError(
                f"{flag} {option!r:.80}: write {noun.upper()}=NUMBER; "
                f"the {noun}s that this world declares are: {declared}"
            )
        yield name, value
