"""A change in words, as `apply` prints it and the history keeps it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec

from armstream.admin.changes import Change, Difference
from armstream.formats.revisions import Revision
from armstream_schemas import Experiment

_YEAR_10000 = 253_402_300_800_000
_RESTARTS = {
    "model": "restarts the model and the results: what was learned is forgotten",
    "lift": "restarts the lift: the comparison with the holdout begins again",
    "locks": "ends locks: their units get a new draw",
}


def outline(experiment: Experiment) -> str:
    """What an experiment is, in a few words."""
    return f"{experiment.policy_name}, window {experiment.reward.window}"


def change_lines(change: Change) -> list[str]:
    """A line for each setting that differs, and then one for each thing that restarts."""
    restarts = [f"This {_RESTARTS[what]}." for what in change.restarts]
    return difference_lines(change.differences) + restarts


def difference_lines(differences: Iterable[Difference]) -> list[str]:
    return [
        f"{difference.key}: {_describe(difference.before, difference.after)}"
        for difference in differences
    ]


def heading(revision: Revision) -> str:
    """A revision's first line.

    >>> heading(Revision(12, 1798639200000, "update", "ada"))
    'version 12, 2026-12-30 14:00:00 UTC: update by ada'
    """
    version = f"version {revision.version}, " if revision.version else ""
    author = f" by {revision.author}" if revision.author else ""
    return f"{version}{moment(revision)}: {revision.action}{author}"


def moment(revision: Revision) -> str:
    # Another program may give its record any timestamp.
    if revision.time is None or not 0 < revision.time < _YEAR_10000:
        return "time unknown"
    return datetime.fromtimestamp(revision.time / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _describe(before: Any, after: Any) -> str:
    if isinstance(before, list) and isinstance(after, list) and len(before + after) > 4:
        old, new = (dict.fromkeys(map(_json, side)) for side in (before, after))
        added = [f"+{value}" for value in new if value not in old]
        removed = [f"-{value}" for value in old if value not in new]
        return " ".join(added + removed) or "in another order"
    return f"{_json(before)} -> {_json(after)}"


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
