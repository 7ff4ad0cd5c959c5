"""A change in words, as `apply` prints it and the history keeps it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from armstream.admin.changes import Change, Difference
from armstream_schemas import Experiment

_RESTARTS = {
    "model": "restarts the model and the ledger: what was learned is forgotten",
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


def _describe(before: Any, after: Any) -> str:
    if isinstance(before, list) and isinstance(after, list) and len(before + after) > 4:
        old, new = (dict.fromkeys(map(_json, side)) for side in (before, after))
        added = [f"+{value}" for value in new if value not in old]
        removed = [f"-{value}" for value in old if value not in new]
        return " ".join(added + removed) or "in another order"
    return f"{_json(before)} -> {_json(after)}"


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
